//! Whether instance types are offered in each zone, and can boot an image.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kbake_common::error::nearest;
use kbake_common::image::Image;
use kbake_common::reject;
use serde::Serialize;

use super::model::{InstanceType, Traits};
use super::{Amis, Region};
use crate::cloud::label::{self, Tags};

/// The image to be booted.
#[derive(Debug, Clone)]
pub enum Subject {
    /// A folder that `kbake image` wrote.
    Folder(PathBuf),
    /// The id of anyone's AMI.
    Ami(String),
}

/// One instance type in one zone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Fit {
    /// Such as `eu-west-1a`.
    pub zone: String,
    /// Such as `m5.large`.
    pub instance_type: String,
    /// Whether the zone has the type. That says nothing of quota or capacity.
    pub offered: bool,
    /// Why the image cannot run there, if it cannot.
    pub problems: Vec<String>,
    /// In that case, the most similar type of the zone that can boot it.
    pub nearest: Option<String>,
}

/// What of an image decides which instance types can boot it.
pub(super) struct Guest {
    traits: Traits,
    nvme: bool,
}

impl Guest {
    pub(super) fn new(traits: &Traits, tags: &Tags) -> Self {
        // Of another maker's image, ENA is the best sign that it was made for NVMe too.
        Self {
            nvme: tags.get(label::NVME).map_or(traits.ena, |it| it == "true"),
            traits: traits.clone(),
        }
    }
}

impl Amis {
    /// Judges each of `types` in each of `zones`, or with none, in every zone of the region.
    pub async fn fit(
        &self,
        subject: &Subject,
        region: &Region,
        zones: &[String],
        types: &[String],
    ) -> Result<Vec<Fit>> {
        let look = async {
            let guest = self.guest(subject, region).await?;
            let api = self.api(region).await?;
            let (known, mut offerings) = tokio::try_join!(api.instance_types(), api.offerings())?;
            anyhow::ensure!(!offerings.is_empty(), "EC2 lists no zone");
            if let Some(zone) = zones.iter().find(|zone| !offerings.contains_key(*zone)) {
                let all = Vec::from_iter(offerings.into_keys()).join(", ");
                reject!("there is no zone {zone:?}"; "the zones are {all}");
            }
            offerings.retain(|zone, _| zones.is_empty() || zones.contains(zone));
            let pairs =
                types.iter().flat_map(|name| offerings.iter().map(move |zone| (name, zone)));
            Ok(pairs
                .map(|(name, (zone, offered))| judge(&guest, &known, name, zone, offered))
                .collect())
        };
        look.await.with_context(|| format!("cannot check the instance types in {region}"))
    }

    async fn guest(&self, subject: &Subject, region: &Region) -> Result<Guest> {
        match subject {
            Subject::Folder(folder) => {
                let image = Image::load(folder)?;
                Ok(Guest { traits: Traits::of(&image), nvme: image.hardware.nvme })
            }
            Subject::Ami(id) => {
                let Some(ami) = self.api(region).await?.image(id).await? else {
                    reject!("there is no {id} that this account can see";
                        "an AMI has another id in each region: see `kbake ami list`");
                };
                Ok(Guest::new(&ami.traits, &ami.tags))
            }
        }
    }
}

fn judge(
    guest: &Guest,
    known: &[InstanceType],
    name: &str,
    zone: &str,
    offered: &BTreeSet<String>,
) -> Fit {
    let wanted = known.iter().find(|it| it.name == name);
    let mut problems = wanted.map(|it| obstacles(guest, it)).unwrap_or_default();
    if !offered.contains(name) {
        let place = if wanted.is_some() { "zone" } else { "region" };
        problems.insert(0, format!("not offered in this {place}"));
    }
    let able =
        known.iter().filter(|it| offered.contains(&it.name) && obstacles(guest, it).is_empty());
    let nearest = (!problems.is_empty()).then(|| {
        let model = wanted.or_else(|| likeness(name, known))?;
        Some(able.min_by_key(|it| (distance(model, it), &it.name))?.name.clone())
    });
    let (zone, instance_type, offered) = (zone.to_owned(), name.to_owned(), offered.contains(name));
    Fit { zone, instance_type, offered, problems, nearest: nearest.flatten() }
}

/// Why `host` cannot boot the image.
pub(super) fn obstacles(Guest { traits, nvme }: &Guest, host: &InstanceType) -> Vec<String> {
    let architecture = format!("needs an image for {}", host.architectures.join(" or "));
    let firmware = if host.uefi { "boots only by UEFI" } else { "boots only by BIOS" };
    let obstacles = [
        (!host.architectures.contains(&traits.architecture), &*architecture),
        (host.needs_ena && !traits.ena, "needs an ENA driver"),
        (host.needs_nvme && !nvme, "needs to boot from NVMe"),
        (!(host.bios && traits.bios || host.uefi && traits.uefi), firmware),
    ];
    obstacles.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}

/// For a type that the region does not describe: one of its class and size, or the likely slip.
fn likeness<'a>(name: &str, known: &'a [InstanceType]) -> Option<&'a InstanceType> {
    let (class, generation, size) = parts(name);
    let same_size = known.iter().filter(|it| parts(&it.name).2 == size);
    let kin = same_size.min_by_key(|it| {
        let other = parts(&it.name);
        (other.0 != class, other.1.abs_diff(generation), it.name.len(), &it.name)
    });
    kin.or_else(|| {
        let slip = nearest(name, known.iter().map(|it| &*it.name))?;
        known.iter().find(|it| it.name == slip)
    })
}

/// Least for a type that is no smaller, of the same class and shape, current, and plain.
fn distance(wanted: &InstanceType, other: &InstanceType) -> impl Ord + use<> {
    let ratio = |a: u32, b: u32| u64::from(a.max(b)) * 4 / u64::from(a.min(b).max(1));
    let ((class, generation, _), (other_class, other_generation, _)) =
        (parts(&wanted.name), parts(&other.name));
    (
        // Generations differ by a few per cent in memory: 7.5 GiB then, and 8 GiB now.
        other.cpus < wanted.cpus || other.mebibytes < wanted.mebibytes / 10 * 9,
        ratio(wanted.cpus, other.cpus) + ratio(wanted.mebibytes, other.mebibytes),
        class != other_class,
        !other.is_current,
        generation.abs_diff(other_generation),
        other.name.len(),
    )
}

/// `m5d.large` is of the class `m`, the generation 5 and the size `large`.
fn parts(name: &str) -> (&str, u32, &str) {
    let (family, size) = name.split_once('.').unwrap_or((name, ""));
    let (class, rest) = family.split_at(family.find(|it: char| it.is_ascii_digit()).unwrap_or(0));
    let digits = rest.split(|it: char| !it.is_ascii_digit()).next().unwrap_or_default();
    (class, digits.parse().unwrap_or(0), size)
}
