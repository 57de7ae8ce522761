//! Checks whether instance types are offered in each zone, and can boot an image.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use itertools::Itertools;
use kbake_common::error::nearest;
use kbake_common::image::Image;
use kbake_common::reject;
use kbake_common::transfers::Transfers;
use serde::Serialize;

use super::account::Account;
use super::model::{Ami, BootAttributes, InstanceType, NVME_TAG};
use super::settings::Ec2;
use crate::setting_names::REGION;

/// The image that the instance types must be able to boot.
#[derive(Debug, Clone)]
pub enum ImageToCheck {
    /// A folder that `kbake image` wrote.
    Folder(PathBuf),
    /// The id of an AMI, which may belong to any account.
    Ami(String),
}

/// The result for one instance type in one zone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct TypeInZone {
    /// The zone, such as `eu-west-1a`.
    pub zone: String,
    /// The instance type, such as `m5.large`.
    pub instance_type: String,
    /// Whether the zone has the type. That says nothing of quota or capacity.
    pub offered: bool,
    /// Why the image cannot run there, if it cannot.
    pub problems: Vec<String>,
    /// If there are problems, the most similar type in the zone that can boot the image.
    pub nearest: Option<String>,
}

/// The properties of an image that decide which instance types can boot it.
pub(super) struct BootNeeds {
    boot: BootAttributes,
    nvme: bool,
}

impl BootNeeds {
    pub(super) fn of_image(image: &Image) -> Self {
        Self { boot: BootAttributes::of(image), nvme: image.hardware.nvme }
    }

    pub(super) fn of_ami(ami: &Ami) -> Self {
        // An AMI that kbake did not make lacks the tag. ENA is then the best sign that it supports NVMe too.
        let nvme = ami.image.tags.get(NVME_TAG).map_or(ami.boot.ena, |value| value == "true");
        Self { boot: ami.boot.clone(), nvme }
    }
}

impl Ec2 {
    /// Checks each of `types` in each of `zones`, or in every zone of the region if `zones` is empty.
    pub async fn check_instance_types(
        &self,
        transfers: &Transfers,
        image: &ImageToCheck,
        zones: &[String],
        types: &[String],
    ) -> Result<Vec<TypeInZone>> {
        let [region] = &self.regions[..] else {
            reject!("instance types are checked in one region at a time"; "give one {REGION}");
        };
        let account = Account::new(transfers, self);
        let check = async {
            let needs = match image {
                ImageToCheck::Folder(folder) => BootNeeds::of_image(&Image::load(folder)?),
                ImageToCheck::Ami(id) => match account.api(region).await?.image(id).await? {
                    Some(ami) => BootNeeds::of_ami(&ami),
                    None => reject!("there is no {id} that this account can see";
                        "an AMI has a different id in each region: see `kbake ami list`"),
                },
            };
            let api = account.api(region).await?;
            let (known, mut offerings) = tokio::try_join!(api.instance_types(), api.offerings())?;
            anyhow::ensure!(!offerings.is_empty(), "EC2 lists no zone");
            if let Some(zone) = zones.iter().find(|zone| !offerings.contains_key(*zone)) {
                let all = offerings.into_keys().join(", ");
                reject!("there is no zone {zone:?}"; "the zones are {all}");
            }
            offerings.retain(|zone, _| zones.is_empty() || zones.contains(zone));
            let mut checks = Vec::new();
            for name in types {
                checks.extend(
                    offerings
                        .iter()
                        .map(|(zone, offered)| judge(&needs, &known, name, zone, offered)),
                );
            }
            Ok(checks)
        };
        check.await.with_context(|| format!("cannot check the instance types in {region}"))
    }
}

/// Checks the type `name` in one zone. `known` has all types of the region, and `offered` those of the zone.
fn judge(
    needs: &BootNeeds,
    known: &[InstanceType],
    name: &str,
    zone: &str,
    offered: &BTreeSet<String>,
) -> TypeInZone {
    let wanted = known.iter().find(|other| other.name == name);
    let mut problems = wanted.map(|other| obstacles(needs, other)).unwrap_or_default();
    if !offered.contains(name) {
        let place = if wanted.is_some() { "zone" } else { "region" };
        problems.insert(0, format!("not offered in this {place}"));
    }
    let able = known
        .iter()
        .filter(|other| offered.contains(&other.name) && obstacles(needs, other).is_empty());
    let nearest = (!problems.is_empty()).then(|| {
        let model = wanted.or_else(|| similar_type(name, known))?;
        Some(able.min_by_key(|other| (distance(model, other), &other.name))?.name.clone())
    });
    let (zone, instance_type, offered) = (zone.to_owned(), name.to_owned(), offered.contains(name));
    TypeInZone { zone, instance_type, offered, problems, nearest: nearest.flatten() }
}

/// The reasons why the instance type `host` cannot boot the image. It is empty if it can.
pub(super) fn obstacles(BootNeeds { boot, nvme }: &BootNeeds, host: &InstanceType) -> Vec<String> {
    let architecture = format!("needs an image for {}", host.architectures.join(" or "));
    let firmware = if host.uefi { "boots only by UEFI" } else { "boots only by BIOS" };
    let obstacles = [
        (!host.architectures.contains(&boot.architecture), &*architecture),
        (host.needs_ena && !boot.ena, "needs an ENA driver"),
        (host.needs_nvme && !nvme, "needs to boot from NVMe"),
        (!(host.bios && boot.bios || host.uefi && boot.uefi), firmware),
    ];
    obstacles.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}

/// Stands in for a type that the region does not know: one of the same size and class, or else the closest in spelling.
fn similar_type<'a>(name: &str, known: &'a [InstanceType]) -> Option<&'a InstanceType> {
    let (class, generation, size) = parts(name);
    let same_size = known.iter().filter(|other| parts(&other.name).2 == size);
    let same_class = same_size.min_by_key(|other| {
        let (other_class, other_generation, _) = parts(&other.name);
        (other_class != class, other_generation.abs_diff(generation), other.name.len(), &other.name)
    });
    same_class.or_else(|| {
        let meant = nearest(name, known.iter().map(|other| &*other.name))?;
        known.iter().find(|other| other.name == meant)
    })
}

/// Ranks replacements for `wanted`. The best is no smaller, close in size, of the same class and a current
/// generation, and has no suffix such as the `d` of `m5d`.
fn distance(wanted: &InstanceType, other: &InstanceType) -> impl Ord + use<> {
    let ratio = |a: u32, b: u32| u64::from(a.max(b)) * 4 / u64::from(a.min(b).max(1));
    let ((class, generation, _), (other_class, other_generation, _)) =
        (parts(&wanted.name), parts(&other.name));
    (
        // 10% less memory is allowed, because generations differ slightly: m3.large has 7.5 GiB and m5.large 8.
        other.cpus < wanted.cpus || other.mebibytes < wanted.mebibytes / 10 * 9,
        ratio(wanted.cpus, other.cpus) + ratio(wanted.mebibytes, other.mebibytes),
        class != other_class,
        !other.is_current,
        generation.abs_diff(other_generation),
        other.name.len(),
    )
}

/// Splits a name into class, generation and size: `m5d.large` gives `m`, 5 and `large`.
fn parts(name: &str) -> (&str, u32, &str) {
    let (family, size) = name.split_once('.').unwrap_or((name, ""));
    let (class, rest) =
        family.split_at(family.find(|character: char| character.is_ascii_digit()).unwrap_or(0));
    let digits =
        rest.split(|character: char| !character.is_ascii_digit()).next().unwrap_or_default();
    (class, digits.parse().unwrap_or(0), size)
}
