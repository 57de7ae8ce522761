//! A baked image running under QEMU, cut off from all but the loopback servers that it is given.

use std::path::Path;
use std::process::Command;

use kbake_bake::vm::{self, Disk, End, Machine, Qemu, Seed};
use kbake_common::image::Firmware;
use kbake_common::progress::Silent;
use kbake_common::size::GIB;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::disk::Baked;
use super::{shell, write};
pub(crate) use crate::support::platform::MAC;
use crate::support::platform::Platform;
use crate::support::process::{free_port, wait_for};
use crate::support::{Run, kbake};

/// Where a guest finds the servers of [`Guest::boot`].
pub(crate) const SERVERS: &str = "10.0.2.100";

/// One of kbake's own guests, which a test enters by SSH as a user would.
pub(crate) struct Guest {
    running: Option<vm::Guest>,
    qemu: Qemu,
    /// Each has a link in the folder, by which a test's options name it.
    disks: Vec<Disk>,
    runtime: Runtime,
    folder: TempDir,
    user: String,
    ssh_port: u16,
    /// QEMU's model of its network card.
    pub(crate) card: &'static str,
}

impl Guest {
    /// A machine that is off, with a copy-on-write disk `root.qcow2` of 12 GiB.
    pub(crate) fn new(baked: &Baked) -> Self {
        let (folder, runtime) = (super::folder(), Runtime::new().unwrap());
        shell(folder.path(), "ssh-keygen -q -t ed25519 -N '' -C test -f key");
        let qemu = Qemu::locate(baked.image.architecture, Firmware::Bios).unwrap();
        let qemu =
            runtime.block_on(qemu.started_through(kbake().get_program().as_ref()).tried(&Silent));
        let root =
            runtime.block_on(Disk::copy_on_write(&qemu, &baked.folder.join("disk.raw"), 12 * GIB));

        let (user, ssh_port) = (baked.image.user.clone(), free_port());
        let (disks, card) = (Vec::new(), "virtio-net-pci");
        let mut guest = Self { running: None, qemu, disks, runtime, folder, user, ssh_port, card };
        guest.keep("root.qcow2", root.unwrap());
        guest
    }

    fn keep(&mut self, name: &str, disk: Disk) {
        fs_err::os::unix::fs::symlink(disk.path(), self.path().join(name)).unwrap();
        self.disks.push(disk);
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn public_key(&self) -> String {
        fs_err::read_to_string(self.path().join("key.pub")).unwrap().trim().to_owned()
    }

    /// Makes a NoCloud seed with the key and `user_data`, and returns the options for a machine
    /// that boots by BIOS from virtio and has that seed.
    pub(crate) fn seeded(&mut self, user_data: Value) -> String {
        self.seeded_with(user_data, |seed| seed)
    }

    /// The same, for a seed that `change` adds to.
    pub(crate) fn seeded_with(
        &mut self,
        mut user_data: Value,
        change: impl FnOnce(Seed) -> Seed,
    ) -> String {
        user_data["ssh_authorized_keys"] = json!([self.public_key()]);
        self.keep("seed.img", change(Seed::new("node", user_data)).write().unwrap());
        "-drive if=virtio,cache=unsafe,file=root.qcow2 -drive if=virtio,format=raw,file=seed.img"
            .into()
    }

    /// Boots and waits for SSH. The guest reaches each of the loopback `ports` at [`SERVERS`].
    pub(crate) fn boot(&mut self, options: &str, ports: &[(u16, u16)]) {
        let forward = |(seen, real): &(u16, u16)| {
            format!("guestfwd=tcp:{SERVERS}:{seen}-cmd:socat - TCP:127.0.0.1:{real}")
        };
        let options = Vec::from_iter(options.split_whitespace().map(String::from));
        self.start(&options, &Vec::from_iter(ports.iter().map(forward)), "");
    }

    /// Boots on `platform`, and waits for SSH at the guest's `address` there.
    pub(crate) fn boot_on(&mut self, platform: &Platform, address: &str, options: &str) {
        self.start(&options_on(platform, options), &platform.network, address);
    }

    /// Boots on `platform` until its console shows `text`, and returns all that it shows.
    pub(crate) fn boot_until(&mut self, text: &str, platform: &Platform, options: &str) -> String {
        self.start_until(text, &options_on(platform, options), &platform.network, "")
    }

    /// `settings` are for QEMU's user network. An empty `address` is the one from its DHCP server.
    fn start(&mut self, options: &[String], settings: &[String], address: &str) {
        // An attempt before sshd is up only queues in QEMU, and costs the guest later.
        self.start_until("Secure Shell server", options, settings, address);
        wait_for("SSH", 200, || self.ssh("true").output().unwrap().status.success());
    }

    fn start_until(
        &mut self,
        text: &str,
        options: &[String],
        settings: &[String],
        address: &str,
    ) -> String {
        let mut network = vec![
            format!("model={},mac={MAC}", self.card),
            format!("hostfwd=tcp:127.0.0.1:{}-{address}:22", self.ssh_port),
        ];
        network.extend_from_slice(settings);
        let machine =
            Machine::new(&self.qemu).memory(3 * GIB).dhcp_network(&network).in_folder(self.path());
        let machine = machine.options(["-monitor", "unix:monitor,server,nowait"]).options(options);
        let log = self.path().join("console.log");
        let started = self.runtime.block_on(async { machine.start(fs_err::File::create(&log)?) });
        let guest = self.running.insert(started.unwrap());

        let console = || String::from_utf8_lossy(&fs_err::read(&log).unwrap()).into_owned();
        wait_for(text, 600, || {
            guest.met_race() || guest.end().is_some() || console().contains(text)
        });
        if let Some(safer) = self.qemu.without_races().filter(|_| guest.met_race()) {
            self.stop();
            self.qemu = safer;
            return self.start_until(text, options, settings, address);
        }
        if let Some(end) = guest.end() {
            self.runtime.block_on(guest.stop()).unwrap();
            panic!("the guest did not come up: {end:?}");
        }
        console()
    }

    fn stop(&mut self) {
        self.runtime.block_on(self.running.take().unwrap().stop()).unwrap();
    }

    /// Runs `command` as the login user.
    pub(crate) fn ssh(&self, command: &str) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.current_dir(self.path()).args([
            "-F",
            "none",
            "-i",
            "key",
            "-p",
            &self.ssh_port.to_string(),
        ]);
        for option in [
            "BatchMode=yes",
            "ConnectTimeout=20",
            "IdentitiesOnly=yes",
            "LogLevel=error",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        ] {
            ssh.args(["-o", option]);
        }
        ssh.args([&format!("{}@127.0.0.1", self.user), command]);
        ssh
    }

    /// Runs `script` as root, and returns its output. A failure shows the command that failed.
    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> String {
        let input = fs_err::File::open(write(
            self.path().join("script"),
            format!("{{\n{script}\n}} </dev/null"),
        ))
        .unwrap();
        self.ssh("sudo -n bash -eux").stdin(input.into_parts().0).succeeds()
    }

    /// Copies `names` from `folder` to the login user's home, and follows links.
    pub(crate) fn copy_in(&self, folder: &Path, names: &str) {
        let archive = self.path().join("files.tar");
        shell(folder, &format!("tar -chf '{}' {names}", archive.display()));
        self.ssh("tar -xp").stdin(std::fs::File::open(archive).unwrap()).succeeds();
    }

    /// Sends QEMU's monitor a command.
    pub(crate) fn monitor(&self, command: &str) {
        shell(self.path(), &format!("echo '{command}' | socat - UNIX-CONNECT:monitor"));
    }

    /// Waits for the end of the boot, and asserts that all of it went well.
    #[track_caller]
    pub(crate) fn assert_healthy(&self) {
        let report = self.run(
            "cloud-init status --wait --long
             systemctl is-system-running --wait || { systemctl --failed; journalctl -b -p warning; false; }
             df --output=size -BG / | tail -n 1",
        );
        assert!(report.contains("status: done"), "{report}");
        assert!(report.trim_end().ends_with(" 12G"), "the root has not grown: {report}");
    }

    pub(crate) fn power_off(&mut self) {
        // The connection may be cut before the answer comes.
        self.ssh("sudo systemctl poweroff").output().unwrap();
        let guest = self.running.as_ref().unwrap();
        wait_for("the guest to power off", 300, || guest.end() == Some(End::Off));
        self.stop();
    }
}

/// QEMU's options for `platform`, followed by the words of `options`.
fn options_on(platform: &Platform, options: &str) -> Vec<String> {
    platform.options.iter().cloned().chain(options.split_whitespace().map(String::from)).collect()
}

impl Drop for Guest {
    #[expect(clippy::print_stderr)]
    fn drop(&mut self) {
        if let Some(guest) = self.running.as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("{}", guest.blame("the test has failed"));
        }
    }
}
