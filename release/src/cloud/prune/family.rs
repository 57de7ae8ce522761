//! Tells which images are successive builds of the same thing, so that a newer one can replace an older.

use crate::cloud::cloud_image::CloudImage;
use crate::cloud::label::{self, Label};

/// What successive builds have in common. `--keep` counts within each family.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Family {
    distro: String,
    minor_version: String,
    architecture: String,
    /// `None` for an image of kbake 0.2.0 or older, which may or may not be hardened.
    variant: Option<String>,
    secure_boot: bool,
    name_words: Vec<String>,
}

impl Family {
    pub(super) fn of(image: &CloudImage, label: &Label) -> Self {
        Self {
            distro: label.distro.clone(),
            minor_version: Vec::from_iter(label.kubernetes.split('.').take(2)).join("."),
            architecture: label.architecture.clone(),
            variant: image.tags.get(label::VARIANT).cloned(),
            secure_boot: label::has_secure_boot(&image.tags),
            name_words: lasting_words(&image.name, &label.kubernetes),
        }
    }
}

/// The words of an image's name that stay the same from build to build.
///
/// Each build needs a name of its own, so users add numbers, dates, hashes and the `kubernetes` version.
fn lasting_words(name: &str, kubernetes: &str) -> Vec<String> {
    let version_words = words(kubernetes);
    let mut lasting = words(name);
    lasting
        .retain(|word| !version_words.contains(word) && !is_number(word) && !is_hash_or_time(word));
    lasting
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|character: char| !character.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Such as `42`, `v2` or `build42`.
fn is_number(word: &str) -> bool {
    let digits = word.strip_prefix('v').or(word.strip_prefix("build")).unwrap_or(word);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such as `8548ace5` or `20260102t030405z`. Seven characters is the length of git's short hashes.
fn is_hash_or_time(word: &str) -> bool {
    word.len() >= 7 && word.bytes().all(|byte| byte.is_ascii_hexdigit() || b"tz".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_only_what_changes_between_builds() {
        for (name, kubernetes, lasting) in [
            ("kbake-v1.32.3-trixie-amd64-20260102-8548ace5", "v1.32.3", "kbake trixie amd64"),
            (
                "kbake-v1-33-0-rc-1-trixie-amd64-20260102-abcdefab",
                "v1.33.0-rc.1",
                "kbake trixie amd64",
            ),
            ("kbake-v1.32-trixie-amd64/132.3.0", "v1.32.3", "kbake trixie amd64"),
            ("Nodes_20260102T030405Z-0a1b2c3d", "v1.32.3", "nodes"),
            ("gpu-nodes-build17", "v1.32.3", "gpu nodes"),
            ("gpu-a100-2026-01-02", "v1.32.3", "gpu a100"),
        ] {
            assert_eq!(lasting_words(name, kubernetes).join(" "), lasting);
        }
    }
}
