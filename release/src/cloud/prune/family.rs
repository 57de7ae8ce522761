//! Tells which images are successive builds of the same thing, so that a newer one can replace an older.

use itertools::Itertools;
use jiff::civil::{Date, Time};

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
            minor_version: label.kubernetes.split('.').take(2).join("."),
            architecture: label.architecture.clone(),
            variant: image.tags.get(label::VARIANT).cloned(),
            secure_boot: label::has_secure_boot(&image.tags),
            name_words: lasting_words(
                image.definition.as_ref().unwrap_or(&image.name),
                &label.kubernetes,
            ),
        }
    }
}

/// The words of an image's name that stay the same from build to build.
///
/// Each build needs a name of its own, so users add dates, hashes, counters and the `kubernetes` version.
/// Any other number stays, as it may tell variants apart, and a family too many only keeps more images.
fn lasting_words(name: &str, kubernetes: &str) -> Vec<String> {
    let (name, version) = (words(name), words(kubernetes));
    let mut lasting = Vec::new();
    let mut rest = &name[..];
    while let Some(word) = rest.first() {
        let changing = version_length(rest, &version)
            .or_else(|| build_date_length(rest))
            .or_else(|| counter_length(rest))
            .or_else(|| (is_hash(word) || is_unix_time(word)).then_some(1));
        if changing.is_none() {
            lasting.push(word.clone());
        }
        rest = &rest[changing.unwrap_or(1)..];
    }
    lasting
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|character: char| !character.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// How many of the first `words` spell the `version`, or at least its major and minor number.
fn version_length(words: &[String], version: &[String]) -> Option<usize> {
    let is_same = |(word, part): &(&String, &String)| {
        word.trim_start_matches('v') == part.trim_start_matches('v')
    };
    let length = words.iter().zip(version).take_while(is_same).count();
    (length >= 2).then_some(length)
}

/// How many of the first `words` are a date, with the time and the hash that may follow it.
fn build_date_length(words: &[String]) -> Option<usize> {
    let mut length = match words {
        [word, ..] if is_date_with_any_time(word) => 1,
        [year, month, day, ..] if year.len() == 4 && is_date(&format!("{year}{month}{day}")) => 3,
        _ => return None,
    };
    if words.get(length).is_some_and(|word| word.len() == 6 && is_time(word)) {
        length += 1;
    }
    // After a date, as in kbake's own names and build ids, even a word of digits alone is a hash.
    if words.get(length).is_some_and(|word| is_long_hex(word)) {
        length += 1;
    }
    Some(length)
}

/// How many of the first `words` are a counter, such as `build42`, `build-42` or `build-2026-01-02`.
fn counter_length(words: &[String]) -> Option<usize> {
    match words {
        [word, rest @ ..] if word == "build" => {
            let number = || rest.first().is_some_and(|next| is_number(next)).then_some(1);
            Some(1 + build_date_length(rest).or_else(number)?)
        }
        [word, ..] if word.strip_prefix("build").is_some_and(is_number) => Some(1),
        _ => None,
    }
}

/// Such as `20260102`, `202601020304` or `20260102t030405z`.
fn is_date_with_any_time(word: &str) -> bool {
    word.split_at_checked(8).is_some_and(|(date, time)| {
        is_date(date) && (time.is_empty() || is_time(time.trim_matches(['t', 'z'])))
    })
}

/// `YYYYMMDD`, in this century.
fn is_date(word: &str) -> bool {
    word.len() == 8 && word.starts_with("20") && word.parse::<Date>().is_ok()
}

/// `HHMM` or `HHMMSS`.
fn is_time(word: &str) -> bool {
    matches!(word.len(), 4 | 6) && is_number(word) && format!("T{word}").parse::<Time>().is_ok()
}

/// The seconds since 1970, as `date +%s` prints them.
fn is_unix_time(word: &str) -> bool {
    word.len() == 10 && word.starts_with('1') && is_number(word)
}

/// Such as `8548ace5`. A word of digits alone may be a version.
fn is_hash(word: &str) -> bool {
    is_long_hex(word) && !is_number(word)
}

/// Seven characters is the length of git's short hashes.
fn is_long_hex(word: &str) -> bool {
    word.len() >= 7 && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_only_what_changes_between_builds() {
        for (name, lasting) in [
            ("kbake-v1.32.3-trixie-amd64-20260102-8548ace5", "kbake trixie amd64"),
            ("kbake-v1-32-3-trixie-amd64-20260102-85481235", "kbake trixie amd64"),
            ("kbake-v1.32-trixie-amd64", "kbake trixie amd64"),
            ("Nodes_20260102T030405Z-01234567", "nodes"),
            ("nodes-1.32.3-20260102-030405", "nodes"),
            ("nodes-202601020304", "nodes"),
            ("nodes-1767323045-0a1b2c3", "nodes"),
            ("gpu-nodes-build17", "gpu nodes"),
            ("gpu-nodes-build-2017", "gpu nodes"),
            ("nodes-build-2026-01-02", "nodes"),
            ("gpu-a100-2026-01-02", "gpu a100"),
            ("gpu-535-20260102", "gpu 535"),
            ("gpu-20260102-550", "gpu 550"),
            ("cuda-12", "cuda 12"),
            ("cuda/12.4.1", "cuda 12 4 1"),
            ("disk-32-raid-3-v1.32.3", "disk 32 raid 3"),
            ("nodes-v2-5351290", "nodes v2 5351290"),
            ("nodes-20269999", "nodes 20269999"),
        ] {
            assert_eq!(lasting_words(name, "v1.32.3").join(" "), lasting, "{name}");
        }
        assert_eq!(
            lasting_words("nodes-v1-33-0-rc-1-gpu-1", "v1.33.0-rc.1"),
            ["nodes", "gpu", "1"]
        );
    }
}
