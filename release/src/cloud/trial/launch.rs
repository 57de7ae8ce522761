//! The name of a trial's machine, and the user data that makes it check itself.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use serde_json::json;

use crate::random;

/// The key of the tag that every trial's machine has. Its value is the machine's name.
pub(in crate::cloud) const MARK: &str = "kbake-trial";
/// The time allowed for starting and removing a machine, on top of the time for its verdict.
const MARGIN: Duration = Duration::from_mins(30);

/// What a cloud needs to start a trial's machine.
pub(in crate::cloud) struct Launch {
    /// `kbake-trial-IMAGE-DEADLINE-RANDOM`, which every cloud accepts as a name and as a tag.
    pub(in crate::cloud) name: String,
    /// The image's id.
    pub(in crate::cloud) image: String,
    pub(in crate::cloud) user_data: String,
    /// How long after its start the machine may be deleted, because the trial is then over.
    #[cfg_attr(
        not(feature = "gce"),
        expect(dead_code, reason = "only GCE can delete a machine on a timer")
    )]
    pub(in crate::cloud) lifetime: Duration,
}

/// What the machine is to find in the image.
pub(super) struct Expected<'a> {
    pub(super) kubernetes: &'a str,
    pub(super) secure_boot: bool,
}

impl Launch {
    pub(super) fn new(image: &str, expected: &Expected<'_>, timeout: Duration) -> Result<Self> {
        let lifetime = timeout.saturating_add(MARGIN);
        let deadline = Timestamp::now().checked_add(lifetime)?.as_second();
        let name = format!("{}{deadline}-{}", name_prefix(image), &random::hex()?[..6]);
        let user_data = user_data(&name, expected, lifetime);
        Ok(Self { name, image: image.to_owned(), user_data, lifetime })
    }

    /// Whether the machine called `name` is from an earlier trial of this image, or from any trial past its deadline.
    pub(super) fn supersedes(&self, name: &str) -> bool {
        let deadline: Option<i64> =
            name.strip_prefix(MARK).and_then(|rest| rest.split('-').nth(2)?.parse().ok());
        name.starts_with(&name_prefix(&self.image))
            || deadline.is_some_and(|deadline| deadline < Timestamp::now().as_second())
    }
}

fn name_prefix(image: &str) -> String {
    format!("{MARK}-{}-", &Digest::of(image).hex()[..8])
}

/// The cloud-config that runs trial.sh. It is written as JSON, which is valid YAML and quotes every string.
fn user_data(name: &str, expected: &Expected<'_>, lifetime: Duration) -> String {
    let built_in =
        |path| String::from_utf8_lossy(kbake_overlays::file(path).expect("it is built in"));
    let file = |name: &str, text: &str| json!({ "path": format!("/var/lib/kbake-trial/{name}"), "content": text, "permissions": "0755" });
    let mut files = vec![
        file("name", name),
        file("kubernetes", expected.kubernetes),
        file("health.bash", &built_in("verify/health.bash")),
        file("trial.sh", &built_in("verify/trial.sh")),
    ];
    if expected.secure_boot {
        // If this file exists, trial.sh fails unless the firmware enforces Secure Boot.
        files.push(file("secure-boot", "required"));
    }
    let config = json!({
        // The machine powers itself off in case kbake is killed. `bootcmd` runs earliest, but before
        // logind is up, which `shutdown +MINUTES` would need.
        "bootcmd": [format!("(sleep {}; systemctl poweroff) </dev/null >/dev/null 2>&1 &", lifetime.as_secs())],
        "write_files": files,
        "runcmd": [["/var/lib/kbake-trial/trial.sh"]],
    });
    format!("#cloud-config\n{config}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(image: &str) -> Launch {
        let expected = Expected { kubernetes: "v1.32.3", secure_boot: true };
        Launch::new(image, &expected, Duration::from_mins(1)).unwrap()
    }

    #[test]
    fn only_the_same_images_machines_and_overdue_ones_are_removed() {
        let (one, other) = (launch("one"), launch("other"));
        assert!(one.supersedes(&launch("one").name));
        assert!(one.supersedes("kbake-trial-0123abcd-1000-abcdef"));
        assert!(!one.supersedes(&other.name) && !one.supersedes("my-own-machine-1000"));
    }

    #[test]
    fn the_name_and_the_user_data_fit_every_cloud() {
        let Launch { name, user_data, .. } = launch("ami-1");
        assert!(name.len() <= 63 && user_data.len() <= 16 << 10);
    }
}
