//! Where the time of a node's first boot went, as the guest reports it.

use jiff::SignedDuration;
use kbake_common::console::plain;
use serde::Serialize;

/// The time that a first boot took, by the guest's own clock.
#[derive(Debug, Clone, Serialize)]
pub struct BootTime {
    /// The phases from the kernel's start until the user data's commands run, in order.
    pub phases: Vec<Timed>,
    /// The services and mounts that took longest to start, the slowest first. They overlap.
    pub slowest_units: Vec<Timed>,
}

/// A part of a boot.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Timed {
    /// What the phase is, or the unit's name.
    pub name: String,
    /// How long it took.
    pub seconds: f64,
}

impl BootTime {
    /// Reads the lines of the guest's `report` that have `phase` or `unit`, a name and a length of
    /// time as systemd prints it, between tabs. `None` if the boot did not get that far.
    pub(super) fn from_report(report: &str) -> Option<Self> {
        let timed = |kind: &str| {
            let parse = |line: &str| {
                let (name, length) = line.strip_prefix(kind)?.split_once('\t')?;
                let seconds = length.parse::<SignedDuration>().ok()?.as_secs_f64();
                Some(Timed { name: plain(name), seconds })
            };
            Vec::from_iter(report.lines().filter_map(parse))
        };
        let time = Self { phases: timed("phase\t"), slowest_units: timed("unit\t") };
        (!time.phases.is_empty()).then_some(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_of_time_are_read_as_systemd_prints_them() {
        let report = "pass\tSSH answers\t2s\nphase\tkernel\t2500000us\n\
                      unit\ta.service\t1min 2.250s\nunit\tb.mount\t125ms\nend\n";
        let BootTime { phases, slowest_units } = BootTime::from_report(report).unwrap();
        let timed = |name: &str, seconds| Timed { name: name.into(), seconds };
        assert_eq!(phases, [timed("kernel", 2.5)]);
        assert_eq!(slowest_units, [timed("a.service", 62.25), timed("b.mount", 0.125)]);
        assert!(BootTime::from_report("pass\tSSH answers\t2s\n").is_none());
    }
}
