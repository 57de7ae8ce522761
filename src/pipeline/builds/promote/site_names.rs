//! Gives a build's container images the names that a site's `kbake.toml` asks for, in its
//! registries and in a second copy of the manifests.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use itertools::Itertools;
use kbake_common::digest::Digest;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::reject;
use kbake_manifests::{Edited, Mapping, ResourcePolicy, TextFile};

use super::site::Site;
use crate::pipeline::builds::inventory::split_key;
use crate::pipeline::builds::placement::{Holder, PlacedContainer, Placement, SITE, is_addon_job};
use crate::pipeline::builds::record::{File, Record};
use crate::pipeline::builds::stored_build::StoredBuild;
use crate::pipeline::config::{Addons, Config};
use crate::printer::Printer;

pub(super) struct SiteNames {
    pub(super) containers: Vec<PlacedContainer>,
    pub(super) manifests: Vec<SiteManifest>,
}

pub(super) struct SiteManifest {
    pub(super) key: String,
    pub(super) bytes: Vec<u8>,
    /// The permissions of the manifest that it was made from.
    pub(super) mode: u32,
}

/// An `[[addons]]` table that names a registry, and the build's jobs whose addons it takes.
struct Rule<'a> {
    table: Addons,
    mapping: Mapping,
    jobs: BTreeSet<&'a str>,
}

impl SiteNames {
    /// Returns `None` if the site names no registry.
    pub(super) async fn choose(
        build: &StoredBuild<'_>,
        origin: &Placement,
        site: &Site,
        printer: &Printer,
    ) -> Result<Option<Self>> {
        let Some(config) = &site.config else { return Ok(None) };
        let rules = rules(config, &build.record)?;
        let hyperkube_registries =
            config.hyperkube()?.map(|(_, keys)| keys.push).unwrap_or_default();
        if rules.is_empty() && hyperkube_registries.is_empty() {
            return Ok(None);
        }

        let mut containers = BTreeSet::new();
        for container in as_released(&build.record, origin) {
            containers.extend(rename(container, &rules, &hyperkube_registries)?);
        }
        refuse_clashes(&containers)?;
        let mut manifests = Vec::new();
        for rule in &rules {
            let edited = rule.edit_manifests(build, printer).await;
            let failed =
                || format!("cannot give the manifests the names of {}", rule.table.position);
            manifests.extend(edited.with_context(failed)?);
        }
        Ok(Some(Self { containers: containers.into_iter().collect(), manifests }))
    }
}

/// The build's containers under the names in `release.json`, wherever `origin` has them now.
pub(super) fn as_released(record: &Record, origin: &Placement) -> BTreeSet<PlacedContainer> {
    let pointers = BTreeMap::from_iter(record.containers.iter().map(|it| (&it.name, &it.pointer)));
    let released = |placed: &PlacedContainer| PlacedContainer {
        name: placed.original.clone(),
        pointer: pointers.get(&placed.original).and_then(|pointer| (*pointer).clone()),
        holder: Holder::OtherRegistry,
        ..placed.clone()
    };
    origin.containers.iter().map(released).collect()
}

/// Pairs the site's tables with the build's addons. A table with a region takes the addons of that
/// region, or the only ones that there are. A table with none takes those that no table names.
fn rules<'a>(config: &Config, record: &'a Record) -> Result<Vec<Rule<'a>>> {
    let mut jobs_by_region = BTreeMap::<_, BTreeSet<_>>::new();
    for job in record.files.iter().map(|file| &*file.job).filter(|job| is_addon_job(job)) {
        jobs_by_region.entry(region_of(job, record)).or_default().insert(job);
    }
    let tables = config.addons(&record.version)?;
    let regions = Vec::from_iter(tables.iter().map(|table| table.region.clone()));
    let is_named = |region: &str| regions.iter().any(|named| named.as_deref() == Some(region));

    let mut rules = Vec::<Rule<'_>>::new();
    for table in tables {
        let mapping = table.keys.edits.registry.mapping()?;
        if !mapping.moves_any() {
            continue;
        }
        if let Some(first) = rules.iter().find(|rule| rule.table.region == table.region) {
            reject!("{} and {} are for the same addons", first.table.position, table.position;
                "give each [[addons]] its own `region`");
        }
        let takes = |region: Option<&str>| match table.region.as_deref() {
            Some(own) => region == Some(own) || jobs_by_region.len() == 1,
            None => !region.is_some_and(is_named),
        };
        let taken = jobs_by_region.iter().filter(|(region, _)| takes(**region));
        let jobs = BTreeSet::from_iter(taken.flat_map(|(_, jobs)| jobs.iter().copied()));
        if let Some(region) = table.region.as_ref().filter(|_| jobs.is_empty())
            && !jobs_by_region.is_empty()
        {
            let known = jobs_by_region.keys().flatten().join(", ");
            reject!("{} names the region {region}, for which the build has no addons", table.position;
                "its regions are {known}");
        }
        rules.push(Rule { table, mapping, jobs });
    }
    Ok(rules)
}

/// The region in a job's id, which is `addons[-REGION][-VERSION]`.
fn region_of<'a>(job: &'a str, record: &Record) -> Option<&'a str> {
    let versions = record.versions();
    let bare = versions.iter().find_map(|version| job.strip_suffix(*version)?.strip_suffix('-'));
    bare.unwrap_or(job).strip_prefix("addons-")
}

/// The site's copies of `container`. One that no table moves stays in its registry.
fn rename(
    container: PlacedContainer,
    rules: &[Rule<'_>],
    hyperkube_registries: &[String],
) -> Result<Vec<PlacedContainer>> {
    let mut copies = Vec::new();
    let mut add = |holder, new_name: &dyn Fn(&Reference) -> Result<Reference>| {
        let name = new_name(&container.name)?;
        let pointer = container.pointer.as_ref().map(new_name).transpose()?;
        copies.push(PlacedContainer { name, pointer, holder, ..container.clone() });
        anyhow::Ok(())
    };
    let is_hyperkube = container.pointer.is_some();
    if is_hyperkube && !hyperkube_registries.is_empty() {
        for registry in hyperkube_registries {
            add(Holder::OwnRegistry, &|name| {
                let last_segment = name.repository().rsplit('/').next().unwrap_or_default();
                format!("{}/{last_segment}:{}", registry.trim_end_matches('/'), name.version())
                    .parse()
            })?;
        }
    } else {
        let (job, text) = (container.job.as_deref(), container.name.to_string());
        for rule in rules.iter().filter(|rule| job.is_none_or(|job| rule.jobs.contains(job))) {
            let Rule { table, mapping, .. } = rule;
            if mapping.apply(&text)?.is_some() || mapping.has_moved(&text) {
                let holder =
                    if table.keys.mirror { Holder::OwnRegistry } else { Holder::OtherRegistry };
                add(holder, &|name| Ok(mapping.apply(&name.to_string())?.unwrap_or(name.clone())))?;
            }
        }
    }
    if copies.is_empty() {
        copies.push(container);
    }
    Ok(copies)
}

fn refuse_clashes(containers: &BTreeSet<PlacedContainer>) -> Result<()> {
    let mut taken = BTreeMap::new();
    for container in containers {
        let first = *taken.entry(&container.name).or_insert(container);
        if first.digest != container.digest {
            reject!("{} and {} are different images, and would both be {}", first.original, container.original, container.name;
                "tell them apart with `layout = \"host\"` or `map`");
        }
    }
    Ok(())
}

impl Rule<'_> {
    /// The manifests of this rule's jobs with the new names, or none if no name changes.
    async fn edit_manifests(
        &self,
        build: &StoredBuild<'_>,
        printer: &Printer,
    ) -> Result<Vec<SiteManifest>> {
        let files = build.record.files.iter().filter(|file| self.jobs.contains(&*file.job));
        let files = Vec::from_iter(files);
        let Edited { manifests, findings } = edit(build, &files, &self.mapping).await?;
        let moved = findings.images.iter().filter(|image| image.destination.is_some());
        let moved = Vec::from_iter(moved.filter_map(|image| Some(image.references()?.0)));
        if let Some(image) = not_held(&build.record, moved).first()
            && self.table.keys.mirror
        {
            reject!("the manifests name {image}, which the build has not mirrored, so there is nothing to copy";
                "mirror it in the release, leave it where it is with `keep`, or set `mirror = false` if the registry has it");
        }
        self.table.keys.edits.checks.check_left_alone(&findings, printer)?;

        let (mut copies, mut has_change) = (Vec::new(), false);
        for (file, manifest) in files.into_iter().zip(&manifests) {
            let bytes = manifest.bytes().into_owned();
            has_change |= Digest::of(&bytes) != file.item.digest;
            let mode = build.store().mode_for_copy(&file.item)?;
            copies.push(SiteManifest { key: self.site_key(file, &build.record)?, bytes, mode });
        }
        Ok(if has_change { copies } else { Vec::new() })
    }

    /// Turns `VERSION/BUILD/addons/REGION/PATH` into `VERSION/BUILD/site/addons/REGION/PATH`, with
    /// the table's region if it has one.
    fn site_key(&self, file: &File, record: &Record) -> Result<String> {
        let folder = |region: Option<&str>| match region {
            Some(region) => format!("addons/{region}/"),
            None => "addons/".to_owned(),
        };
        let region = region_of(&file.job, record);
        let new_folder = folder(self.table.region.as_deref().or(region));
        let key = split_key(&file.item.key).and_then(|(version, id, path)| {
            Some(format!(
                "{version}/{id}/{SITE}/{new_folder}{}",
                path.strip_prefix(&folder(region))?
            ))
        });
        key.with_context(|| format!("{} is not in the folder of its job", file.item.key))
    }
}

/// Warns of the images that the manifests name and that cannot go along in an archive.
pub(super) async fn warn_of_images_left_behind(
    build: &StoredBuild<'_>,
    printer: &Printer,
) -> Result<()> {
    let files = Vec::from_iter(build.record.files.iter().filter(|file| is_addon_job(&file.job)));
    let findings = edit(build, &files, &Mapping::default()).await?.findings;
    let named = findings.images.iter().filter_map(|image| Some(image.references()?.0));
    for image in not_held(&build.record, named) {
        printer.warn(&format!(
            "the manifests name {image}, which the build has not mirrored, so the folder will lack it"
        ));
    }
    Ok(())
}

/// Moves the images in `files`, each of which is first checked against its digest.
async fn edit(build: &StoredBuild<'_>, files: &[&File], mapping: &Mapping) -> Result<Edited> {
    let mut sources = Vec::new();
    for File { item, .. } in files {
        sources.push(TextFile::read(&item.key, &build.read_checked(item).await?[..])?);
    }
    kbake_manifests::edit(&sources, mapping, &ResourcePolicy::default())
}

/// Those of `images` that are not among the build's containers.
fn not_held(record: &Record, images: impl IntoIterator<Item = Reference>) -> BTreeSet<Reference> {
    let held = record.containers.iter().map(|it| it.name.clone().with_default_tag());
    let held = BTreeSet::from_iter(held);
    let images = images.into_iter().map(Reference::with_default_tag);
    images.filter(|image| !held.contains(image)).collect()
}
