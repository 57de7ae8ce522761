//! `release.json`, with every output's digest and place, and `release.md` for the release notes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::Result;
use kbake_common::size::Size;
use kbake_release::Item;
use serde::Serialize;

use super::build::{Build, build_marker};
use super::changes::Changes;
use super::lock::BuildId;
use super::receipt::{Container, NodeImage, Published, Receipt};
use super::target::{MachineImage, TargetKind};

pub(crate) const JSON: &str = "release.json";
pub(super) const NOTES: &str = "release.md";

/// The content of `release.json`. It has no times and no job states, so that a rerun writes the
/// same bytes.
#[derive(Serialize)]
pub(super) struct Record<'a> {
    version: &'a str,
    build: BuildId,
    destinations: Vec<String>,
    images: Vec<&'a NodeImage>,
    files: Vec<File<'a>>,
    /// `release.lock` and `release.md`, so that the record's signature covers them too.
    pub(super) documents: Vec<Item>,
    containers: Vec<&'a Container>,
    /// The machine images by their cloud's key. A cloud that is not used has an empty list.
    #[serde(flatten)]
    machine_images: BTreeMap<&'static str, Vec<MachineImage>>,
    #[serde(skip)]
    target_kinds: &'static [TargetKind],
    markers: Vec<Marker>,
    /// The folder of the previous build.
    previous: Option<String>,
    pub(super) changes: Option<Changes>,
}

#[derive(Serialize)]
struct File<'a> {
    job: &'a str,
    #[serde(flatten)]
    item: &'a Item,
    locations: Vec<String>,
}

#[derive(Serialize)]
struct Marker {
    key: String,
    text: String,
    locations: Vec<String>,
}

impl<'a> Record<'a> {
    pub(super) fn new(
        build: &'a Build,
        receipts: &'a [Receipt],
        previous: Option<(String, Changes)>,
    ) -> Result<Self> {
        let destinations = &build.context.config.upload.destination;
        let locations = |key: &str| destinations.iter().map(|it| it.locate(key)).collect();
        let marker = |key: String, text| Marker { locations: locations(&key), key, text };
        let named = build.markers()?.into_iter();
        let (previous, changes) = previous.unzip();
        let target_kinds = build.context.target_kinds;
        let mut record = Self {
            version: &build.version,
            build: build.id(),
            destinations: destinations.iter().map(ToString::to_string).collect(),
            images: Vec::new(),
            files: Vec::new(),
            documents: Vec::new(),
            containers: Vec::new(),
            machine_images: target_kinds.iter().map(|kind| (kind.key, Vec::new())).collect(),
            target_kinds,
            markers: named.map(|(key, version, _)| marker(key, version.to_owned())).collect(),
            previous,
            changes,
        };
        let of_builds = build.versions().map(|it| marker(build_marker(it), build.id().to_string()));
        record.markers.extend(of_builds);
        let mut listed = BTreeSet::new();
        for Receipt { job, outputs, .. } in receipts {
            record.images.extend(&outputs.image);
            // The addons of two versions of Kubernetes can have the same image.
            record
                .containers
                .extend(outputs.containers.iter().filter(|it| listed.insert(&it.name)));
            for Published { kind, target, image, value } in outputs.published(build) {
                let in_cloud = record.machine_images.entry(kind.key).or_default();
                in_cloud.extend(target.list(&image, value)?);
            }
            for item in &outputs.files {
                record.files.push(File { job, item, locations: locations(&item.key) });
            }
        }
        Ok(record)
    }

    pub(super) fn notes(&self) -> String {
        let places = Vec::from_iter(self.destinations.iter().map(|it| code(it)));
        let mut notes = format!(
            "# Kubernetes {}, build {}\n\nPublished at {}.\n",
            self.version,
            self.build,
            places.join(" and ")
        );
        if let Some(changes) = &self.changes {
            let fixed = changes.fixed.iter();
            let rows = fixed.map(|it| [code(&it.job), code(&it.fixes.package), it.fixes.summary()]);
            let title = format!("CVEs fixed since {}", changes.since);
            notes += &section(&title, ["job", "source package", "fixes"], rows);
            for (noun, list) in changes.lists() {
                let title = format!("Changed {noun}s since {}", changes.since);
                let rows = list.iter().map(|change| change.cells().map(|cell| code(&cell)));
                notes += &section(&title, ["job", noun, "before", "after"], rows);
            }
        }
        let images = self.images.iter().map(|image| {
            let verified = if image.verified { "yes" } else { "no" };
            let NodeImage { name, kubernetes, kernel, runtime, .. } = image;
            [code(name), code(kubernetes), code(kernel), code(runtime), verified.to_owned()]
        });
        notes += &section(
            "Node images",
            ["image", "Kubernetes", "Linux", "runtime", "verified"],
            images,
        );
        for TargetKind { key, noun, .. } in self.target_kinds {
            let images = self.machine_images[key].iter();
            let rows = images.map(|it| [&it.name, &it.region, &it.id].map(|it| code(it)));
            notes += &section(&format!("{noun}s"), ["name", "region", noun], rows);
        }
        let containers = self
            .containers
            .iter()
            .map(|it| [it.name.to_string(), it.digest.to_string()].map(|it| code(&it)));
        notes += &section("Container images", ["name", "digest"], containers);
        let files = self.files.iter().map(|File { item, .. }| {
            [code(&item.key), Size(item.size).to_string(), code(&item.digest.hex())]
        });
        notes + &section("Files", ["path", "size", "SHA-256"], files)
    }
}

/// A table under a heading, or nothing if it has no rows.
fn section<const N: usize>(
    title: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut lines = String::new();
    for row in rows {
        let _ = writeln!(lines, "| {} |", row.join(" | "));
    }
    if lines.is_empty() {
        return lines;
    }
    format!("\n## {title}\n\n| {} |\n{}|\n{lines}", header.join(" | "), "|---".repeat(N))
}

/// Writes `text` as a Markdown code span that is safe in a table's cell.
fn code(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
    format!("{fence}{pad}{}{pad}{fence}", text.replace('|', "\\|"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_break_out_of_its_cell() {
        assert_eq!(code("a b"), "`a b`");
        assert_eq!(code("`a``|*b"), "``` `a``\\|*b ```");
    }
}
