//! Checks `config.toml` by having the image's own containerd load it.

use std::collections::HashSet;

use anyhow::{Context as _, Result};
use kbake_common::error::Advise;
use kbake_common::size::MIB;

use super::settings::{CONFIG, Settings};
use crate::context::Context;
use crate::sandbox::Root;

/// The folders of the image that containerd sees, read-only, so that it leaves no state in the
/// image.
const FOLDERS: [&str; 6] = ["/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr"];

/// Fails if containerd refuses the image's `config.toml`, and warns of keys that it ignores. The
/// check is skipped if the file equals `stock`, the one that kbake itself writes.
pub(in crate::stages::node) async fn check(
    context: &Context,
    image: &Root,
    stock: &[u8],
) -> Result<()> {
    let config = match image.read(CONFIG).await {
        Ok(config) if config != stock => config,
        // Without the file, containerd takes its defaults.
        _ => return Ok(()),
    };
    let _task = context.progress.task("Checking containerd's settings", None);
    let root = context.sandbox().await?.root("containerd", 64 * MIB).await?;
    for folder in FOLDERS {
        root.mount_folder_of(image, folder).await?;
    }
    (root.script("check-containerd.sh", &[]).await)
        .with_context(|| format!("containerd refuses the image's {CONFIG}"))
        .hint("correct that file, or the one in /etc/containerd/conf.d that has the setting")
        .invalid()?;

    let understood = Settings::parse(&root.read("/run/dump.toml").await?, "containerd's dump")?;
    let (config, stock) = (Settings::parse(&config, CONFIG)?, Settings::parse(stock, CONFIG)?);
    let stock = stock.keys();
    for key in ignored(&config, &understood).iter().filter(|key| !stock.contains(key)) {
        context.progress.warn(&format!(
            "containerd ignores the setting {}; check its spelling and its table",
            key.join(".")
        ));
    }
    Ok(())
}

/// The keys of `config` that are missing from `understood`, containerd's dump of its settings.
fn ignored(config: &Settings, understood: &Settings) -> Vec<Vec<String>> {
    // containerd migrates an older format by moving keys to other tables. Then only the last part
    // of each key can be compared.
    let has_moved = config.version() != understood.version();
    let identity = |key: &[String]| {
        let start = if has_moved { key.len() - 1 } else { 0 };
        key[start..].join(".").to_lowercase()
    };
    let known: HashSet<_> = understood.keys().iter().map(|key| identity(key)).collect();
    config.keys().into_iter().filter(|key| !known.contains(&identity(key))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_the_wrong_table_is_ignored_unless_containerd_has_moved_it() {
        let settings = |text: &str| Settings::parse(text.as_bytes(), "test").unwrap();
        let config = settings("version = 2\na.kept = 1\na.moved = 1\na.typo = 1");
        for (version, expected) in [(2, &["a.moved", "a.typo"][..]), (3, &["a.typo"])] {
            let dump = settings(&format!("version = {version}\na.Kept = 1\nb.moved = 1"));
            let found = ignored(&config, &dump).into_iter().map(|key| key.join("."));
            assert_eq!(Vec::from_iter(found), expected);
        }
    }
}
