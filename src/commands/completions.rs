//! `kbake completions`: writes shell completion scripts and man pages.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use kbake_common::error::Advise;
use kbake_common::{atomic, caller};

use super::Outcome;
use crate::printer::Printer;

/// Print a shell's completion script, or write the man pages
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(after_help = "\
Examples:
  kbake completions bash > kbake.bash
  kbake completions --man-pages man/man1")]
pub(crate) struct Args {
    /// The shell to complete for
    shell: Option<Shell>,
    /// Write a man page for each command into this folder
    #[arg(long, value_name = "DIR")]
    man_pages: Option<PathBuf>,
}

pub(super) fn run(args: Args, definition: clap::Command, printer: &Printer) -> Result<Outcome> {
    if let Some(shell) = args.shell {
        // Generate into memory: the generator panics if a write fails, as one to a closed pipe
        // does.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut definition.clone(), "kbake", &mut script);
        printer.write(&script)?;
    }
    if let Some(folder) = args.man_pages {
        caller::create_folder(&folder).hint("name a folder that you can write to").invalid()?;
        let mut command = definition.disable_help_subcommand(true);
        command.build();
        let pages = write_pages(&command, &folder)?;
        printer.result(&pages, format!("Wrote {} pages to {}\n", pages.len(), folder.display()))?;
    }
    Ok(Outcome::Success)
}

/// Writes the man pages of `command` and of its subcommands, and returns their paths.
fn write_pages(command: &clap::Command, folder: &Path) -> Result<Vec<PathBuf>> {
    // Render the examples separately, since clap_mangen would run them together as one paragraph.
    let man = Man::new(command.clone().after_help(None::<&str>));
    let man = man.source(concat!("kbake ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    examples(command).to_writer(&mut page)?;

    let mut paths = vec![folder.join(man.get_filename())];
    atomic::write(&paths[0], page)?;
    for below in command.get_subcommands().filter(|below| !below.is_hide_set()) {
        paths.extend(write_pages(below, folder)?);
    }
    Ok(paths)
}

fn examples(command: &clap::Command) -> Roff {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in text.lines().filter(|line| !line.starts_with("Example")) {
        roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
    }
    roff.control("fi", []);
    roff
}
