//! `kbake shell`: looks inside an image.

use std::path::PathBuf;

use anyhow::Result;
use kbake_bake::run_shell;

use super::Outcome;
use crate::options::transfers::TransferOptions;
use crate::printer::Printer;

/// Open a shell, or run a command, in a throw-away copy of an image
///
/// The command runs as root, with no network and no services, and kbake exits with its status. The
/// image stays unchanged.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake shell out/node
  kbake shell out/node -- dpkg-query --show containerd
  kbake shell out/node --boot -- systemctl status kubelet")]
pub(crate) struct Args {
    /// A folder that `kbake image` wrote
    image_dir: PathBuf,
    /// Boot the disk under QEMU, and log in as the image's user, who can use sudo
    #[arg(long)]
    boot: bool,
    /// The program to run and its arguments [default: bash]
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    transfers: TransferOptions,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let transfers = args.transfers.transfers(printer);
    Ok(Outcome::Exited(run_shell(&args.image_dir, &args.command, args.boot, &transfers).await?))
}
