//! The machine that a cloud's stand-in starts for a trial: a real one under QEMU, or a script.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_bake::vm::{self, Disk, Qemu};
use kbake_common::architecture::Architecture;
use kbake_common::image::Firmware;
use kbake_common::progress::Silent;
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::platform::{Cloud, Instance, Platform};
use super::{folder, kbake};

/// What a stand-in's machines do.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Behaviour {
    #[default]
    Passes,
    Fails,
    Panics,
    StaysSilent,
    /// It boots the disk that the stand-in was given.
    Boots(Firmware),
}

pub(crate) struct Machine {
    behaviour: Behaviour,
    name: String,
    looks: usize,
    booted: Option<Booted>,
}

/// A machine under QEMU. The fields are dropped in order, so the guest stops before its disk goes.
struct Booted {
    _guest: vm::Guest,
    _disk: Disk,
    _platform: Platform,
    _runtime: Runtime,
    folder: TempDir,
}

impl Machine {
    /// `write_disk` is asked only for a real boot, and gets a folder to put the raw disk in.
    /// The machine's disk has the size of that file, and `cloud`'s metadata service has its user data.
    pub(crate) fn start(
        cloud: Cloud,
        behaviour: Behaviour,
        user_data: &str,
        write_disk: impl FnOnce(&TempDir) -> PathBuf,
    ) -> Self {
        let config: Value =
            serde_json::from_str(user_data.strip_prefix("#cloud-config\n").unwrap()).unwrap();
        let name = config["write_files"][0]["content"].as_str().unwrap().to_owned();
        let Behaviour::Boots(firmware) = behaviour else {
            return Self { behaviour, name, looks: 0, booted: None };
        };

        let (folder, runtime) = (folder(), Runtime::new().unwrap());
        let disk = write_disk(&folder);
        let instance =
            Instance { name: "trial".into(), user_data: user_data.into(), ..Instance::default() };
        let platform = Platform::of(cloud, &instance);
        let log = fs_err::File::create(folder.path().join("console")).unwrap();
        let (guest, disk) = runtime.block_on(async {
            let qemu = Qemu::locate(Architecture::Amd64, firmware).unwrap();
            let qemu = qemu.started_through(kbake().get_program().as_ref()).tried(&Silent).await;
            // Emulate on one thread, since a trial is not repeated if QEMU's threads race.
            let qemu = qemu.without_races().unwrap_or(qemu);
            let size = fs_err::metadata(&disk).unwrap().len();
            let disk = Disk::copy_on_write(&qemu, &disk, size).await.unwrap();
            let machine = vm::Machine::new(&qemu).disks([&disk]).dhcp_network(&platform.network);
            (machine.options(&platform.options).start(log).unwrap(), disk)
        });
        Self {
            behaviour,
            name,
            looks: 0,
            booted: Some(Booted {
                _guest: guest,
                _disk: disk,
                _platform: platform,
                _runtime: runtime,
                folder,
            }),
        }
    }

    /// `None` at the first look, as a cloud has no console until the machine runs.
    pub(crate) fn console(&mut self) -> Option<String> {
        self.looks += 1;
        let says = |verdict| format!("login: [ 31.2] {0} says [{verdict}] {0} ends\r\n", self.name);
        Some(match (&self.booted, self.behaviour) {
            _ if self.looks == 1 => return None,
            (Some(booted), _) => String::from_utf8_lossy(
                &fs_err::read(booted.folder.path().join("console")).unwrap(),
            )
            .into(),
            (_, Behaviour::Passes) if self.looks > 2 => says("passed"),
            (_, Behaviour::Fails) => says("the runtime does not answer: no socket; "),
            (_, Behaviour::Panics) => "Kernel panic - not syncing: no root\r\n".to_owned(),
            _ => "Booting\r\n".to_owned(),
        })
    }
}

pub(crate) fn from_base64(text: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap()
}
