//! What a trial's machine is called, and what it is told to do.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use serde_json::json;

use crate::cloud::label::Label;
use crate::random;

/// The tag of a trial's machine. Its value is the machine's name.
pub(in crate::cloud) const MARK: &str = "kbake-trial";
/// For getting a machine and removing it, beside the time for its verdict.
const MARGIN: Duration = Duration::from_mins(30);

pub(in crate::cloud) struct Launch {
    /// `kbake-trial-IMAGE-DEADLINE-RANDOM`, which every cloud takes as a name and as a tag.
    pub(in crate::cloud) name: String,
    pub(in crate::cloud) image: String,
    pub(in crate::cloud) user_data: String,
    /// After this the machine is of no use to anyone.
    #[cfg_attr(not(feature = "gce"), expect(dead_code, reason = "only GCE can be told"))]
    pub(in crate::cloud) lifetime: Duration,
}

impl Launch {
    pub(super) fn new(image: &str, label: &Label, limit: Duration) -> Result<Self> {
        let lifetime = limit.saturating_add(MARGIN);
        let deadline = Timestamp::now().checked_add(lifetime)?.as_second();
        let name = format!("{}{deadline}-{}", name_prefix(image), &random::hex()?[..6]);
        let user_data = user_data(&name, &label.kubernetes, lifetime);
        Ok(Self { name, image: image.to_owned(), user_data, lifetime })
    }

    /// Whether the machine called `name` is left from a trial of this image, or from any that is long over.
    pub(super) fn supersedes(&self, name: &str) -> bool {
        let deadline =
            name.strip_prefix(MARK).and_then(|rest| rest.split('-').nth(2)?.parse().ok());
        name.starts_with(&name_prefix(&self.image))
            || deadline.is_some_and(|it: i64| it < Timestamp::now().as_second())
    }
}

fn name_prefix(image: &str) -> String {
    format!("{MARK}-{}-", &Digest::of(image).hex()[..8])
}

/// It is written as JSON, which is YAML and keeps every string a string.
fn user_data(name: &str, kubernetes: &str, lifetime: Duration) -> String {
    let built_in =
        |path| String::from_utf8_lossy(kbake_overlays::file(path).expect("it is built in"));
    let file = |name: &str, text: &str| json!({ "path": format!("/var/lib/kbake-trial/{name}"), "content": text, "permissions": "0755" });
    let config = json!({
        // The earliest that cloud-init can do anything. `shutdown` cannot wait until logind is up.
        "bootcmd": [format!("(sleep {}; systemctl poweroff) </dev/null >/dev/null 2>&1 &", lifetime.as_secs())],
        "write_files": [
            file("name", name),
            file("kubernetes", kubernetes),
            file("health.bash", &built_in("verify/health.bash")),
            file("trial.sh", &built_in("verify/trial.sh")),
        ],
        "runcmd": [["/var/lib/kbake-trial/trial.sh"]],
    });
    format!("#cloud-config\n{config}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(image: &str) -> Launch {
        let (kubernetes, distro, architecture) = Default::default();
        let label = Label {
            digest: Digest::of(""),
            kubernetes,
            distro,
            architecture,
            created: Timestamp::now(),
        };
        Launch::new(image, &label, Duration::from_mins(1)).unwrap()
    }

    #[test]
    fn only_the_same_images_machines_and_overdue_ones_are_removed() {
        let (one, other) = (launch("one"), launch("other"));
        assert!(
            one.supersedes(&launch("one").name)
                && one.supersedes("kbake-trial-0123abcd-1000-abcdef")
        );
        assert!(!one.supersedes(&other.name) && !one.supersedes("my-own-machine-1000"));
    }

    #[test]
    fn the_name_and_the_user_data_fit_every_cloud() {
        let Launch { name, user_data, .. } = launch("ami-1");
        assert!(name.len() <= 63 && user_data.len() <= 16 << 10);
    }
}
