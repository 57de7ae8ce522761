//! Boots a copy-on-write view of a disk, and logs in over SSH with a key that is made for this once.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use kbake_common::error::Advise;
use kbake_common::image::{Firmware, Image};
use kbake_common::progress::Progress;
use kbake_common::size::GIB;
use serde_json::json;
use tokio::process::Command;

use crate::host::{self, HostCommand};
use crate::vm::{Disk, End, Guest, Machine, Qemu, Seed};

/// What cloud-init prints on the console when the boot is complete.
const READY: &str = "The machine is ready for kbake shell";
/// Emulated, a boot takes one or two minutes, or seven on a busy machine.
const TIME_LIMIT: Duration = Duration::from_mins(15);
const SSH_OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    "IdentitiesOnly=yes",
    "LogLevel=error",
    // The guest makes its host key as it boots, and only this machine's loopback leads to it.
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
];

pub(super) async fn log_in(
    image: &Image,
    disk: &Path,
    command: &[String],
    progress: &dyn Progress,
) -> Result<u8> {
    let program = |name: &str| {
        host::find_program(name).hint("install it: sudo apt-get install openssh-client")
    };
    let (ssh, keygen) = (program("ssh")?, program("ssh-keygen")?);
    let has_bios = image.hardware.boot_modes.contains(&Firmware::Bios);
    let firmware = if has_bios { Firmware::Bios } else { Firmware::Uefi };
    let qemu = Qemu::locate(image.architecture, firmware)?;
    let mut qemu = qemu.with_secure_boot(image.features.secure_boot)?.tried(progress).await;

    let folder = tempfile::tempdir()?;
    let key = folder.path().join("key");
    let options = ["-q", "-t", "ed25519", "-N", "", "-C", "kbake", "-f"].map(Path::new);
    HostCommand::default().output(&keygen, options.into_iter().chain([&*key])).await?;
    let public_key = fs_err::read_to_string(key.with_extension("pub"))?;
    let user_data = json!({ "ssh_authorized_keys": [public_key.trim()], "final_message": READY });
    let seed = Seed::new("kbake-shell", user_data).write()?;

    let task = progress.task("Booting the image", None);
    let (mut guest, _root, port) = loop {
        let root = Disk::copy_on_write(&qemu, disk, image.disk.size + 4 * GIB).await?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let network = [format!("hostfwd=tcp:127.0.0.1:{port}-:22")];
        let console = folder.path().join("console.log");
        let machine = Machine::new(&qemu).disks([&root, &seed]).dhcp_network(&network);
        let mut guest = machine.start(fs_err::File::create(&console)?)?;
        let Err(error) = await_boot(&guest, &console).await else { break (guest, root, port) };
        guest.stop().await?;
        qemu = qemu.without_races().filter(|_| guest.met_race()).ok_or(error)?;
    };
    drop(task);

    // Unlike the host's other programs, ssh stays in kbake's process group, to have the terminal.
    let mut ssh = Command::new(ssh);
    ssh.args(["-F", "none", "-l", &image.user, "-p", &port.to_string(), "-i"]).arg(&key);
    ssh.args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option])).args(["--", "127.0.0.1"]);
    let status =
        ssh.args(command.iter().map(|word| quote(word))).kill_on_drop(true).status().await?;
    guest.stop().await?;
    Ok(status.code().unwrap_or(1) as u8)
}

async fn await_boot(guest: &Guest, console: &Path) -> Result<()> {
    let ready = async {
        while !String::from_utf8_lossy(&fs_err::read(console)?).contains(READY) {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    };
    let problem = tokio::select! {
        ready = ready => return ready,
        end = guest.ended() => match end {
            End::Stuck(why) => why,
            End::Off => "the machine powered off or reset while it was booting".into(),
        },
        () = tokio::time::sleep(TIME_LIMIT) => "cloud-init has not finished".into(),
    };
    Err(guest.blame(&problem))
}

/// Quotes a word for the guest's shell, to which ssh passes the command as one line.
fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
