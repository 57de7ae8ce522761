//! The seal stage: removes machine identity, generated private keys, logs and temporary files.
//!
//! Every node boots from the same disk, so it must hold nothing that should be unique to one. What
//! the user's overlays hold is never removed. File times are set later, when the tree is written.

use std::collections::BTreeSet;

use anyhow::Result;
use kbake_common::progress::Progress;

use super::node::Written;
use crate::data;
use crate::sandbox::{Entry, Root};

/// The scripts of the stage, in the order in which they run.
pub(crate) const SCRIPTS: [&str; 2] = ["remove-package-keys.sh", "seal.sh"];
/// Where those list what they removed.
const REMOVED_KEYS: &str = "/run/kbake/removed-keys";
const REMOVED_FILES: &str = "/run/kbake/removed-files";
/// The unit that has packages generate their keys again at the first boot.
const KEYS_UNIT: &str = "kbake-package-keys.service";

pub(crate) async fn run(root: &Root, written: &Written, progress: &dyn Progress) -> Result<()> {
    let inputs = vec![
        Entry::file("/run/kbake/overlay-paths", lines(&written.by_user_overlays)),
        Entry::file("/run/kbake/script-files", lines(&written.by_user_scripts)),
        Entry::file(REMOVED_FILES, ""),
    ];
    root.place(inputs).await?;
    for script in SCRIPTS {
        root.script(script, &[]).await?;
    }
    for path in String::from_utf8_lossy(&root.read(REMOVED_FILES).await?).lines() {
        progress.warn(&format!(
            "{path}, which a script wrote, is reset or removed, because every node needs its own"
        ));
    }
    regenerate_keys_at_boot(root, progress).await
}

/// Reports the keys that were removed, and has the node configure their packages again.
async fn regenerate_keys_at_boot(root: &Root, progress: &dyn Progress) -> Result<()> {
    let removed = root.read(REMOVED_KEYS).await?;
    let mut packages = BTreeSet::new();
    for (package, key) in
        String::from_utf8_lossy(&removed).lines().filter_map(|it| it.split_once(' '))
    {
        let at_boot = if package.is_empty() {
            "kbake cannot tell which package made it, so make a new one on each node".to_owned()
        } else {
            packages.insert(package.to_owned());
            format!("each node runs `dpkg-reconfigure {package}` once to get its own")
        };
        progress.warn(&format!(
            "a package generated the private key {key}, which is removed so that nodes do not share it; {at_boot}; \
             to keep it, add `{key:?} = {{}}` under [paths] in a kbake-overlay.toml"
        ));
    }
    if packages.is_empty() {
        return Ok(());
    }
    let files = vec![
        Entry::file("/var/lib/kbake/packages-without-keys", lines(&packages)),
        Entry::file(
            format!("/lib/systemd/system/{KEYS_UNIT}"),
            data::text(&format!("templates/{KEYS_UNIT}")),
        ),
    ];
    root.place(files).await?;
    root.run(&["systemctl", "enable", KEYS_UNIT]).await
}

fn lines(items: &BTreeSet<String>) -> String {
    items.iter().map(|item| format!("{item}\n")).collect()
}
