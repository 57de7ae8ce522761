//! One recipe file as it is written, and how it is laid over the one that it extends.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::civil::Date;
use kbake_common::architecture::Architecture;
use kbake_common::image::Hardware;
use kbake_common::reject;
use semver::VersionReq;
use serde::Deserialize;

use super::variant::{Condition, Variant};
use super::{Engine, Origin};
use crate::data::{Format, parse_toml};
use crate::debian::Wanted;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RecipeFile {
    #[serde(rename = "format")]
    _format: Format,
    extends: Option<String>,
    pub(super) name: Option<String>,
    pub(super) description: Option<String>,
    pub(super) tested: Option<String>,
    pub(super) security_fixes_until: Option<Date>,
    pub(super) architecture: Option<Architecture>,
    pub(super) user: Option<String>,
    pub(super) merged_usr: Option<bool>,
    pub(super) apt_key_folder: Option<String>,
    pub(super) ext4_features: Option<String>,
    pub(super) hardware: Option<Hardware>,
    pub(super) packages: Vec<Wanted>,
    pub(super) overlays: Vec<Origin>,
    pub(super) scripts: Vec<Origin>,
    pub(super) kernel_arguments: Vec<String>,
    pub(super) kubernetes: KubernetesFile,
    pub(super) runtime: RuntimeFile,
    pub(super) archives: BTreeMap<String, String>,
    pub(super) repositories: BTreeMap<String, RepositoryFile>,
    without: Without,
    /// The `[when]` tables. Each is merged into this file if its condition holds.
    when: BTreeMap<Condition, RecipeFile>,
    /// The conditions whose tables have been merged, in this file or in one that it extends.
    #[serde(skip)]
    pub(super) met: Vec<Condition>,
    /// The packages that `[without]` has removed, in this file or in one that it extends.
    #[serde(skip)]
    removed_packages: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KubernetesFile {
    pub(super) versions: Option<VersionReq>,
    pub(super) default: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuntimeFile {
    pub(super) engine: Option<Engine>,
    pub(super) package: Option<Wanted>,
    pub(super) repository: Option<String>,
    pub(super) replaced_by: Option<Vec<String>>,
    pub(super) helpers: Option<Vec<Wanted>>,
    pub(super) cni_folder: Option<String>,
    pub(super) static_upstream: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RepositoryFile {
    pub(super) archive: Option<String>,
    pub(super) url: Option<String>,
    pub(super) suite: Option<String>,
    pub(super) components: Option<Vec<String>>,
    pub(super) keys: Option<Vec<Origin>>,
    pub(super) key_url: Option<String>,
    pub(super) fingerprint: Option<String>,
    pub(super) archived: Option<bool>,
}

/// What to leave out of the recipe that is extended.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Without {
    packages: Vec<String>,
    overlays: Vec<Origin>,
    scripts: Vec<Origin>,
    kernel_arguments: Vec<String>,
    repositories: Vec<String>,
}

/// Gives each named field of `$child` that is not set the value of `$parent`.
macro_rules! inherit {
    ($child:expr, $parent:expr; $($field:ident),+) => {
        $($child.$field = $child.$field.take().or($parent.$field);)+
    };
}

impl RecipeFile {
    pub(super) fn load(origin: &Origin, variant: Variant) -> Result<Self> {
        Self::load_below(origin, variant, &mut Vec::new())
    }

    fn load_below(origin: &Origin, variant: Variant, children: &mut Vec<Origin>) -> Result<Self> {
        let canonical = origin.canonical();
        if children.contains(&canonical) {
            reject!("{origin} extends itself"; "end the chain of `extends` at a built-in recipe");
        }
        children.push(canonical);
        let mut file = Self::parse(&origin.as_of(variant.released).read_text()?, origin)?;
        for key in file.repositories.values_mut().flat_map(|it| it.keys.iter_mut().flatten()) {
            *key = key.as_of(variant.released);
        }
        if let Some(parent) = file.extends.take() {
            let parent = Origin::recipe(&parent, Some(origin))
                .and_then(|parent| Self::load_below(&parent, variant, children))
                .and_then(|parent| file.lay_over(parent));
            parent.with_context(|| format!("{origin} cannot extend its base"))?;
        }
        file.adapt_to(variant).with_context(|| format!("a table under [when] in {origin} is wrong"))
    }

    fn adapt_to(mut self, variant: Variant) -> Result<Self> {
        for (condition, mut layer) in std::mem::take(&mut self.when) {
            if layer.extends.is_some() {
                reject!("it has `extends`"; "move that to the top of the file");
            }
            if variant.meets(condition) {
                inherit!(layer, self; name, description, tested);
                (self.name, self.description, self.tested) = (None, None, None);
                layer.met.push(condition);
                layer.lay_over(self)?;
                self = layer.adapt_to(variant)?;
            }
        }
        Ok(self)
    }

    fn parse(text: &str, origin: &Origin) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            #[serde(default, rename = "format")]
            _format: Format,
        }

        // Check the format's version first, so that a newer format's keys are not reported as
        // typos.
        parse_toml::<Header>(text, &origin.to_string())?;
        let mut file: Self = parse_toml(text, &origin.to_string())?;
        file.anchor(origin);
        Ok(file)
    }

    /// Resolves the paths of keys, overlays and scripts against the recipe's own location.
    fn anchor(&mut self, origin: &Origin) {
        let keys = self.repositories.values_mut().flat_map(|it| it.keys.iter_mut().flatten());
        let without = self.without.overlays.iter_mut().map(|it| ("files", it));
        let without = without.chain(self.without.scripts.iter_mut().map(|it| ("scripts", it)));
        (keys.map(|key| ("keys", key)))
            .chain(self.overlays.iter_mut().map(|overlay| ("files", overlay)))
            .chain(self.scripts.iter_mut().map(|script| ("scripts", script)))
            .chain(without)
            .for_each(|(folder, named)| named.anchor(folder, origin));
        self.when.values_mut().for_each(|layer| layer.anchor(origin));
    }

    fn lay_over(&mut self, mut parent: Self) -> Result<()> {
        let mut without = std::mem::take(&mut self.without);
        // It is no typo to name a package that a `[when]` table of the parent has removed already.
        let is_present = |name: &String| parent.packages.iter().any(|it| it.name == *name);
        without.packages.retain(|name| is_present(name) || !parent.removed_packages.contains(name));
        remove(&mut parent.packages, &without.packages, |package| &package.name)?;
        self.removed_packages = [parent.removed_packages, without.packages].concat();
        remove(&mut parent.overlays, &without.overlays, |overlay| overlay)?;
        remove(&mut parent.scripts, &without.scripts, |script| script)?;
        remove(&mut parent.kernel_arguments, &without.kernel_arguments, |argument| argument)?;
        let mut repositories = Vec::from_iter(parent.repositories);
        remove(&mut repositories, &without.repositories, |(name, _)| name)?;

        // Naming a package again changes its version.
        parent.packages.retain(|old| self.packages.iter().all(|new| new.name != old.name));
        self.met.extend(parent.met);
        self.packages.splice(..0, parent.packages);
        self.overlays.splice(..0, parent.overlays);
        self.scripts.splice(..0, parent.scripts);
        self.kernel_arguments.splice(..0, parent.kernel_arguments);
        for (name, url) in parent.archives {
            self.archives.entry(name).or_insert(url);
        }
        for (name, repository) in repositories {
            self.repositories.entry(name).or_default().lay_over(repository);
        }
        inherit!(self, parent; security_fixes_until, architecture, user, merged_usr);
        inherit!(self, parent; apt_key_folder, ext4_features, hardware);
        inherit!(self.kubernetes, parent.kubernetes; versions, default);
        // A recipe that changes the engine inherits nothing of its parent's `[runtime]`.
        if self.runtime.engine.is_none_or(|engine| Some(engine) == parent.runtime.engine) {
            inherit!(self.runtime, parent.runtime; engine, package, repository, replaced_by);
            inherit!(self.runtime, parent.runtime; helpers, cni_folder, static_upstream);
        }
        Ok(())
    }
}

impl RepositoryFile {
    /// Merges the parent's repository into this one. A `url` or `archive` here replaces both of the
    /// parent's, and the same holds for `keys` and `key_url`.
    fn lay_over(&mut self, parent: Self) {
        inherit!(self, parent; suite, components, archived);
        if self.archive.is_none() && self.url.is_none() {
            inherit!(self, parent; archive, url);
        }
        if self.keys.is_none() {
            if self.key_url.is_none() {
                inherit!(self, parent; keys);
            }
            inherit!(self, parent; key_url, fingerprint);
        }
    }
}

/// Removes the items with these `names`. An unknown name is an error, since a typo would otherwise
/// keep the item silently.
fn remove<T, N>(items: &mut Vec<T>, names: &[N], name_of: fn(&T) -> &N) -> Result<()>
where
    N: PartialEq + std::fmt::Display,
{
    if let Some(name) = names.iter().find(|&name| items.iter().all(|item| name_of(item) != name)) {
        let there = items.iter().map(name_of).join(", ");
        reject!("[without] names {name}, which the base does not have"; "it has {there}");
    }
    items.retain(|item| !names.contains(name_of(item)));
    Ok(())
}
