//! Puts a virtual machine together, and starts it.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Result;
use command_fds::CommandFdExt;
use kbake_common::size::{GIB, MIB};
use tokio::process::Command;

use super::agent::{self, Agent};
use super::disk::Disk;
use super::firmware::Uefi;
use super::guest::Guest;
use super::network::Card;
use super::qemu::Qemu;

/// A machine that has yet to be started.
pub struct Machine {
    command: Command,
    /// The sockets that QEMU inherits. Its options refer to them by file descriptor.
    sockets: Vec<OwnedFd>,
    memory: u64,
    processors: usize,
    may_reboot: bool,
    devices: Vec<OsString>,
}

impl Machine {
    /// A machine with 2 GiB of memory, a serial console, and no disk or network. A reboot powers it
    /// off.
    pub fn new(qemu: &Qemu) -> Self {
        let machine = Self {
            command: qemu.bare_machine(),
            sockets: Vec::new(),
            memory: 2 * GIB,
            processors: qemu.processors,
            may_reboot: false,
            devices: Vec::new(),
        };
        let machine = machine.options(["-serial", "stdio", "-device", "virtio-rng-pci"]);
        machine.options(qemu.uefi.into_iter().flat_map(Uefi::options))
    }

    /// Sets the machine's memory.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Sets the number of processors, which may be more than the host has.
    pub(crate) fn processors(self, count: usize) -> Self {
        Self { processors: count, ..self }
    }

    /// Lets the machine reboot, rather than power off when it tries to.
    pub(crate) fn may_reboot(self) -> Self {
        Self { may_reboot: true, ..self }
    }

    /// Adds virtio disks, which Linux calls vda, vdb and so on.
    pub fn disks<'a>(self, disks: impl IntoIterator<Item = &'a Disk>) -> Self {
        self.options(disks.into_iter().flat_map(|disk| ["-drive".into(), disk.drive()]))
    }

    /// Adds a virtio disk that several machines can share.
    pub(crate) fn read_only_disk(self, disk: &Disk) -> Self {
        self.options(["-drive", &format!("{},readonly=on", disk.drive())])
    }

    /// Adds a network card with QEMU's DHCP server and no way out. `settings` are further options
    /// of QEMU's user network, such as `guestfwd`.
    pub fn dhcp_network(self, settings: &[String]) -> Self {
        let settings = String::from_iter(settings.iter().map(|setting| format!("{setting},")));
        self.options(["-nic", &format!("user,model=virtio-net-pci,{settings}restrict=on")])
    }

    /// Adds a network card on a private network of guests, and a hub that joins it to its wires.
    pub(crate) fn private_network(self, card: Card) -> Self {
        let device = format!("virtio-net-pci,netdev=card,mac={}", card.mac());
        let mut machine = self.options(["-netdev", "hubport,id=card,hubid=0", "-device", &device]);
        for fd in card.wires.iter().map(AsRawFd::as_raw_fd) {
            let wire = format!("socket,id=wire{fd},fd={fd}");
            let port = format!("hubport,id=port{fd},hubid=0,netdev=wire{fd}");
            machine = machine.options(["-netdev", &wire, "-netdev", &port]);
        }
        machine.sockets.extend(card.wires);
        machine
    }

    /// Adds the virtio port of an [`Agent`]. The machine's seed must include [`Agent::files`].
    pub(crate) fn with_agent(self) -> Result<(Self, Agent)> {
        let (host_end, guest_end) = UnixStream::pair()?;
        let socket = format!("socket,id=agent,fd={}", guest_end.as_raw_fd());
        let port = format!("virtserialport,chardev=agent,name={}", agent::PORT);
        let mut machine =
            self.options(["-chardev", &socket, "-device", "virtio-serial-pci", "-device", &port]);
        machine.sockets.push(guest_end.into());
        Ok((machine, Agent::new(host_end)?))
    }

    /// Adds the port /dev/virtio-ports/`name`. What the guest writes to it goes to `file`.
    pub(crate) fn with_output_port(self, name: &str, file: &Disk) -> Self {
        let (file, port) = (
            format!("file,id={name},path={}", file.path().display()),
            format!("virtserialport,chardev={name},name={name}"),
        );
        self.options(["-chardev", &file, "-device", "virtio-serial-pci", "-device", &port])
    }

    /// Adds options to QEMU's command line.
    pub fn options(mut self, options: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.devices.extend(options.into_iter().map(|option| option.as_ref().to_owned()));
        self
    }

    /// Runs QEMU in `folder`, so that its options can hold relative paths.
    pub fn in_folder(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Starts the machine, and copies its console to `log`.
    pub fn start(self, log: fs_err::File) -> Result<Guest> {
        let Self { mut command, sockets, memory, processors, may_reboot, devices } = self;
        command.args(["-m", &format!("{}M", memory / MIB), "-smp", &processors.to_string()]);
        command.args((!may_reboot).then_some("-no-reboot")).args(devices);
        command.as_std_mut().preserved_fds(sockets);
        Guest::start(command, memory, log)
    }
}
