//! Boots an image twice. The guest runs overlays/data/verify/checks.sh, and reports on a virtio
//! port.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use kbake_common::console::plain;
use kbake_common::image::{Firmware, Image};
use kbake_common::progress::Progress;
use kbake_common::size::{GIB, MIB};
use serde_json::json;

use super::boot_time::BootTime;
use super::check::{Attempt, Check};
use crate::vm::{Disk, End, Machine, Qemu, Seed};

/// A spare disk that only the first boot has. It is the last, so removing it renames no other.
const LOCAL_DISK: &str = "/dev/vdc";

pub(super) struct Boots<'a> {
    pub(super) image: &'a Image,
    pub(super) secure_boot: bool,
    /// Whether the second boot is by UEFI although the first is by BIOS.
    pub(super) switch_to_uefi: bool,
    pub(super) disk: &'a Path,
    pub(super) log: &'a fs_err::File,
    /// The time limit of each boot.
    pub(super) limit: Duration,
}

impl Boots<'_> {
    pub(super) async fn attempt(&self, qemu: Qemu, progress: &dyn Progress) -> Result<Attempt> {
        // Enlarge the disk by more than ext4's overhead, so that the guest can tell that its root
        // has grown.
        let size = self.image.disk.size + self.image.disk.size / 8 + GIB;
        let root = Disk::copy_on_write(&qemu, self.disk, size).await?;
        let (seed, local) = (seed(self.image, self.secure_boot).write()?, Disk::blank(64 * MIB)?);

        let mut attempt = Attempt::default();
        let second_qemu =
            if self.switch_to_uefi { qemu.clone().with_uefi()? } else { qemu.clone() };
        for (stage, name, qemu, disks) in [
            ("first boot", "it comes up", &qemu, &[&root, &seed, &local][..]),
            ("second boot", "it comes up without its local disk", &second_qemu, &[&root, &seed]),
        ] {
            let firmware = if qemu.firmware() == Firmware::Uefi { "UEFI" } else { "BIOS" };
            let _task = progress.task(&format!("Waiting for the {stage}, by {firmware}"), None);
            let machine = Machine::new(qemu).disks(disks.iter().copied()).dhcp_network(&[]);
            let boot = self.boot(machine, firmware, stage, name).await?;
            let came_up = boot.checks[0].passed;
            attempt.checks.extend(boot.checks);
            attempt.boot_time = attempt.boot_time.or(boot.boot_time);
            attempt.met_race |= boot.met_race;
            if !came_up {
                break;
            }
        }
        Ok(attempt)
    }

    /// Boots once. Returns the check `name`, which says whether the guest came up, and the guest's
    /// own checks.
    async fn boot(
        &self,
        machine: Machine,
        firmware: &str,
        stage: &'static str,
        name: &str,
    ) -> Result<Attempt> {
        let (report, mut log) = (Disk::blank(0)?, self.log.try_clone()?);
        writeln!(log, "--- {stage}")?;
        let mut guest = machine.with_output_port("kbake-report", &report).start(log)?;
        let end = tokio::time::timeout(self.limit, guest.ended()).await;
        guest.stop().await?;

        let report = String::from_utf8_lossy(&fs_err::read(report.path())?).into_owned();
        let outcome = match end {
            Ok(End::Off) if report.lines().any(|line| line == "end") => {
                Ok(format!("by {firmware}"))
            }
            Ok(End::Off) => {
                Err(guest.blame("the guest powered off or reset before its checks had run"))
            }
            Ok(End::Stuck(why)) => Err(guest.blame(&why)),
            Err(_) => {
                Err(guest.blame(&format!("it had not finished after {} s", self.limit.as_secs())))
            }
        };
        let mut checks = vec![Check::new(stage, name, outcome)];
        checks.extend(report.lines().filter_map(|line| reported(stage, line)));
        Ok(Attempt {
            checks,
            boot_time: BootTime::from_report(&report),
            met_race: guest.met_race(),
        })
    }
}

/// Parses a line of the guest's report: `pass` or `fail`, the check's name and its output, between
/// tabs.
fn reported(stage: &'static str, line: &str) -> Option<Check> {
    let mut fields = line.splitn(3, '\t');
    let verdict = fields.next().filter(|word| matches!(*word, "pass" | "fail"))?;
    let (passed, name) = (verdict == "pass", fields.next()?.to_owned());
    Some(Check { stage, name, passed, detail: plain(fields.next()?) })
}

/// The cloud-init seed, with the script of checks and the values from image.json that it expects.
fn seed(image: &Image, secure_boot: bool) -> Seed {
    let lines =
        |items: Vec<&String>| items.iter().map(|item| format!("{item}\n")).collect::<String>();
    let expectations = [
        ("root-size", (image.disk.root.end - image.disk.root.start).to_string()),
        ("health.bash", crate::data::text("verify/health.bash").to_owned()),
        ("secure-boot", secure_boot.to_string()),
        ("runtime", image.runtime.name.clone()),
        ("kubernetes", image.kubernetes.version.clone()),
        ("images", lines(image.preloaded_images.iter().collect())),
        (
            "documents",
            lines(image.kubernetes.source.iter().chain(&image.kubernetes.licences).collect()),
        ),
    ];
    let file =
        |(name, text)| json!({ "path": format!("/var/lib/kbake-verify/{name}"), "content": text });
    let mut files: Vec<_> = expectations.into_iter().map(file).collect();
    files.push(Seed::per_boot_script(crate::data::text("verify/checks.sh")));
    let user_data = json!({
        "write_files": files,
        // Before 19.1, cloud-init forgets a name with a hyphen, and runs its command at every boot.
        "bootcmd": [["cloud-init-per", "once", "kbake_verify", "mkfs.ext4", "-q", "-F", LOCAL_DISK]],
        // The entry has no options, so cloud-init's defaults apply. Without `nofail` among them,
        // the second boot would hang, as it did on stock jessie.
        "mounts": [[LOCAL_DISK, "/mnt/verify"]],
    });
    Seed::new("kbake-verify", user_data)
}
