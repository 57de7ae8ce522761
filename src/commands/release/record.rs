//! `release.json`, with every output's digest and place, and `release.md` for the release notes.

use std::fmt::Write;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::size::Size;
use serde::Serialize;

use super::lock::BuildId;
use super::plan::Plan;
use super::receipt::{Container, NodeImage, Receipt};
use super::{amis, finish};

pub(super) const JSON: &str = "release.json";
pub(super) const NOTES: &str = "release.md";

/// It holds nothing of one run, such as times or what was skipped, so a rerun writes the same.
#[derive(Serialize)]
pub(super) struct Record<'a> {
    version: &'a str,
    build: BuildId,
    destinations: Vec<String>,
    images: Vec<&'a NodeImage>,
    files: Vec<File<'a>>,
    containers: Vec<&'a Container>,
    amis: Vec<Ami>,
    markers: Vec<Marker>,
}

#[derive(Serialize)]
struct File<'a> {
    job: &'a str,
    key: &'a str,
    size: u64,
    digest: Digest,
    locations: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Ami {
    pub(super) region: String,
    pub(super) id: String,
    pub(super) snapshot: Option<String>,
    pub(super) name: String,
    /// That of the disk.
    pub(super) digest: Digest,
    /// The SSM parameter that names it.
    pub(super) parameter: Option<String>,
}

#[derive(Serialize)]
struct Marker {
    key: String,
    text: String,
    locations: Vec<String>,
}

impl<'a> Record<'a> {
    pub(super) fn new(plan: &'a Plan, receipts: &'a [Receipt]) -> Result<Self> {
        let destinations = &plan.place.file.upload.destination;
        let locations = |key: &str| destinations.iter().map(|it| it.locate(key)).collect();
        let marker = |key: String, text| Marker { locations: locations(&key), key, text };
        let named = plan.place.file.markers(&plan.version)?.into_iter();
        let mut record = Self {
            version: &plan.version,
            build: plan.lock.build,
            destinations: destinations.iter().map(ToString::to_string).collect(),
            images: Vec::new(),
            files: Vec::new(),
            containers: Vec::new(),
            amis: Vec::new(),
            markers: named.map(|(key, _)| marker(key, plan.version.clone())).collect(),
        };
        record.markers.push(marker(finish::build_marker(plan), plan.lock.build.to_string()));
        for Receipt { job, outputs, .. } in receipts {
            record.images.extend(&outputs.image);
            record.containers.extend(&outputs.containers);
            record.amis.extend(amis::list(plan, outputs)?);
            record.files.extend(outputs.files.iter().map(|item| File {
                job,
                key: &item.key,
                size: item.size,
                digest: item.digest,
                locations: locations(&item.key),
            }));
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
        let amis = self.amis.iter().map(|ami| [&ami.name, &ami.region, &ami.id].map(|it| code(it)));
        notes += &section("AMIs", ["name", "region", "AMI"], amis);
        let containers = self
            .containers
            .iter()
            .map(|it| [it.name.to_string(), it.digest.to_string()].map(|it| code(&it)));
        notes += &section("Container images", ["name", "digest"], containers);
        let files = self
            .files
            .iter()
            .map(|it| [code(it.key), Size(it.size).to_string(), code(&it.digest.hex())]);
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

/// Any text as a code span in a table's cell.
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
