//! A baked image running under QEMU, cut off from all but the loopback servers that it is given.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::disk::Baked;
use super::{shell, write};
use crate::support::Run;
use crate::support::process::{Daemon, free_port, wait_for};

/// Where a guest finds the servers of [`Guest::boot`].
pub(crate) const SERVERS: &str = "10.0.2.100";
pub(crate) const MAC: &str = "52:54:00:12:34:56";

pub(crate) struct Guest {
    qemu: Option<Daemon>,
    folder: TempDir,
    user: String,
    ssh_port: u16,
}

impl Guest {
    /// A machine that is off, with a copy-on-write disk `root.qcow2` of 12 GiB.
    pub(crate) fn new(baked: &Baked) -> Self {
        let folder = super::folder();
        fs_err::os::unix::fs::symlink(
            baked.folder.join("disk.raw"),
            folder.path().join("disk.raw"),
        )
        .unwrap();
        shell(
            folder.path(),
            "qemu-img create -q -f qcow2 -F raw -b disk.raw root.qcow2 12G; ssh-keygen -q -t ed25519 -N '' -C test -f key",
        );
        Self { qemu: None, folder, user: baked.image.user.clone(), ssh_port: free_port() }
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn public_key(&self) -> String {
        fs_err::read_to_string(self.path().join("key.pub")).unwrap().trim().to_owned()
    }

    /// Makes a NoCloud seed with the key and `user_data`, and returns the options for a machine
    /// that boots by BIOS from virtio and has that seed.
    pub(crate) fn seeded(&self, mut user_data: Value) -> String {
        user_data["ssh_authorized_keys"] = json!([self.public_key()]);
        write(self.path().join("user-data"), format!("#cloud-config\n{user_data}\n"));
        write(self.path().join("meta-data"), "instance-id: test\nlocal-hostname: node\n");
        shell(
            self.path(),
            "mkfs.fat -n CIDATA -C seed.img 1024; mcopy -i seed.img user-data meta-data ::",
        );
        "-drive if=virtio,cache=unsafe,file=root.qcow2 -drive if=virtio,format=raw,file=seed.img"
            .into()
    }

    /// Boots and waits for SSH. The guest reaches each of the loopback `ports` at [`SERVERS`].
    pub(crate) fn boot(&mut self, options: &str, ports: &[(u16, u16)]) {
        let forward = |(seen, real): &(u16, u16)| {
            format!(",guestfwd=tcp:{SERVERS}:{seen}-cmd:socat - TCP:127.0.0.1:{real}")
        };
        let forwards: String = ports.iter().map(forward).collect();
        let network = format!(
            "user,model=virtio-net-pci,mac={MAC},restrict=on,hostfwd=tcp:127.0.0.1:{}-:22{forwards}",
            self.ssh_port
        );
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.current_dir(self.path())
            .args("-nodefaults -no-reboot -display none -serial stdio -monitor unix:monitor,server,nowait".split(' '))
            .args("-accel tcg,thread=multi -smp 2 -m 3G -device virtio-rng-pci".split(' '))
            .args("-cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt".split(' '))
            .args(["-nic", &network])
            .args(options.split_whitespace());
        self.qemu = Some(Daemon::start(&mut qemu, &self.path().join("console.log")));
        let mut raced = false;
        // An attempt before sshd is up only queues in QEMU, and costs the guest later.
        let mut console_shows_ssh = || {
            let qemu = self.qemu.as_mut().unwrap();
            assert_eq!(qemu.child().try_wait().unwrap(), None, "QEMU has ended");
            let console = qemu.log();
            raced = console.contains("int3: 0000");
            raced || console.contains("Secure Shell server")
        };
        wait_for("sshd to start", 600, &mut console_shows_ssh);
        // The race in QEMU that `verify` allows for too. A later -smp wins.
        if raced && !options.ends_with("-smp 1") {
            self.qemu = None;
            return self.boot(&format!("{options} -smp 1"), ports);
        }
        wait_for("SSH", 200, || self.ssh("true").output().unwrap().status.success());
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
        let mut qemu = self.qemu.take().unwrap();
        wait_for("the guest to power off", 300, || qemu.child().try_wait().unwrap().is_some());
    }
}
