//! Chooses among the platforms of an index.

use std::collections::HashSet;

use anyhow::{Context, Result};
use bytes::Bytes;
use itertools::Itertools;
use kbake_common::fail;
use kbake_common::oci::{Descriptor, Document, Platform};
use serde_json::Value;

/// The annotation in which BuildKit's attestation names the image that it is about.
const ATTESTED: &str = "vnd.docker.reference.digest";

/// The index in `bytes` with only the `wanted` platforms. If that drops nothing, the bytes stay the same.
pub(super) fn narrow(bytes: Bytes, wanted: &[Platform]) -> Result<Bytes> {
    let Document::Index(index) = Document::parse(&bytes)? else { return Ok(bytes) };
    let keeps = choose(&index.manifests, wanted)?;
    if !keeps.contains(&false) {
        return Ok(bytes);
    }
    // As plain JSON, so that the fields that kbake does not know stay.
    let mut index: Value = serde_json::from_slice(&bytes)?;
    let mut is_kept = keeps.into_iter();
    let entries = index["manifests"].as_array_mut().context("the index is malformed")?;
    entries.retain(|_| is_kept.next() == Some(true));
    Ok(index.to_string().into())
}

/// Whether to keep each of `entries`.
fn choose(entries: &[Descriptor], wanted: &[Platform]) -> Result<Vec<bool>> {
    let suits = |entry: &Descriptor| match &entry.platform {
        Some(platform) => wanted.is_empty() || wanted.iter().any(|it| covers(it, platform)),
        None => true,
    };
    let suited = entries.iter().filter(|entry| suits(entry));
    let suited: HashSet<_> = suited.map(|entry| entry.digest.to_string()).collect();
    let labelled = entries.iter().filter(|entry| entry.platform.is_some());
    if labelled.clone().next().is_some() && !labelled.clone().any(suits) {
        let offered = labelled.filter_map(|entry| entry.platform.as_ref()).join(", ");
        fail!("it has no image for {}", wanted.iter().join(", "); "it has: {offered}");
    }
    let attests = |entry: &Descriptor| {
        entry.annotations.get(ATTESTED).is_some_and(|digest| suited.contains(digest))
    };
    Ok(entries.iter().map(|entry| suits(entry) || attests(entry)).collect())
}

/// The entry for Linux on `architecture` with the lowest variant, which runs on the most processors.
pub(super) fn baseline<'a>(
    entries: &'a [Descriptor],
    architecture: &str,
) -> Result<&'a Descriptor> {
    let labelled = entries.iter().filter_map(|entry| Some((entry, entry.platform.as_ref()?)));
    let fitting =
        labelled.clone().filter(|(_, platform)| covers(&Platform::linux(architecture), platform));
    let Some((entry, _)) = fitting.min_by_key(|(_, platform)| &platform.variant) else {
        let offered = labelled.map(|(_, platform)| platform).join(", ");
        fail!("it has no image for linux/{architecture}"; "it has: {offered}");
    };
    Ok(entry)
}

/// Whether `offered` is the `wanted` platform. If that names no variant, any variant is.
fn covers(wanted: &Platform, offered: &Platform) -> bool {
    let implied = match &*offered.architecture {
        "amd64" => Some("v1"),
        "arm64" => Some("v8"),
        _ => None,
    };
    let variant = offered.variant.as_deref().or(implied);
    (&wanted.os, &wanted.architecture) == (&offered.os, &offered.architecture)
        && wanted.variant.as_deref().is_none_or(|wanted| variant == Some(wanted))
}

#[cfg(test)]
mod tests {
    use kbake_common::digest::Digest;
    use kbake_common::oci::MANIFEST;

    use super::*;

    #[test]
    fn the_baseline_of_the_architecture_is_chosen() {
        let entries = ["windows/amd64", "linux/amd64/v3", "linux/amd64"].map(|name| Descriptor {
            platform: name.parse().ok(),
            ..Descriptor::new(MANIFEST, Digest::of(""), 0)
        });
        assert_eq!(baseline(&entries, "amd64").unwrap(), &entries[2]);
        assert!(baseline(&entries, "arm64").is_err());
    }

    #[test]
    fn a_platform_keeps_its_variants_and_its_attestation() {
        let names = ["linux/arm64", "linux/arm/v6", "linux/arm/v7", "unknown/unknown"];
        let mut entries = names.map(|name| Descriptor {
            platform: name.parse().ok(),
            ..Descriptor::new(MANIFEST, Digest::of(name), 0)
        });
        entries[3].annotations.insert(ATTESTED.into(), Digest::of(names[0]).to_string());
        let kept = |wanted: &str| choose(&entries, &[wanted.parse().unwrap()]).ok();
        assert_eq!(kept("linux/arm64/v8").unwrap(), [true, false, false, true]);
        assert_eq!(kept("Linux/ARM").unwrap(), [false, true, true, false]);
        assert_eq!(kept("linux/arm/v7").unwrap(), [false, false, true, false]);
        assert_eq!(kept("windows/arm64"), None);
        entries[1].platform = None;
        assert!(choose(&entries, &["linux/s390x".parse().unwrap()]).is_err());
    }
}
