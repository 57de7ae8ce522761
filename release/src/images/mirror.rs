//! Mirrors a set of images: looks at all of them, then copies those that are missing.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use kbake_common::digest::Digest;
use kbake_common::error::{Advise, Report};
use kbake_common::oci::Layout;
use kbake_common::reference::Reference;
use serde::Serialize;

use super::copier::{Copier, Target};
use super::download::is_intact;
use super::source::{Image, Source};
use crate::registry::{Intent, Registries};
use crate::setting_names::{LAYOUT, MAP};

/// An image, and the name that its copy is to have.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Route {
    /// The name to read.
    pub source: Reference,
    /// The name to write.
    pub destination: Reference,
}

/// How to mirror.
#[derive(Debug, Clone, Default)]
pub struct Mirror {
    /// Reads the sources from this layout, and not from their registries.
    pub from_archive: Option<Layout>,
    /// Writes the destinations to this layout, and not to their registries.
    pub to_archive: Option<Layout>,
    /// Looks, and changes nothing.
    pub dry_run: bool,
}

/// What became of one [`Route`].
#[derive(Debug, Clone, Serialize)]
pub struct Mirrored {
    /// The route.
    #[serde(flatten)]
    pub route: Route,
    /// The source's digest, if it could be read.
    pub digest: Option<Digest>,
    /// How the destination stands.
    #[serde(flatten)]
    pub state: State,
}

/// How a destination stands after a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase", tag = "state", content = "error")]
pub enum State {
    /// It was there already.
    Present,
    /// It was missing, and has been copied.
    Copied,
    /// Its tag named another image, and has been moved.
    Updated,
    /// It is missing. Only a dry run leaves it so.
    Missing,
    /// Its tag names another image. Only a dry run leaves it so.
    Outdated,
    /// It could not be looked at or copied.
    Failed(Report),
}

/// What a look at both ends of a route showed.
struct Plan {
    digest: Digest,
    /// `None` if the destination is as it should be.
    work: Option<Work>,
}

struct Work {
    source: Source,
    target: Target,
    image: Image,
    /// The tag or digest to store it under.
    version: String,
    replaces: bool,
}

impl Registries {
    /// Copies each of `routes` that needs it. One that fails does not stop the others.
    pub async fn mirror(&self, routes: &[Route], how: &Mirror) -> Result<Vec<Mirrored>> {
        if how.to_archive.is_none() {
            self.prepare(routes.iter().map(|route| &route.destination), how.dry_run).await?;
        }
        let looking = self.link.progress().task("Looking at the images", None);
        let plans = routes.iter().zip(tag_owners(routes));
        let mut plans = join_all(plans.map(|(route, owner)| self.plan(route, owner, how))).await;
        refuse_clashes(routes, &mut plans);
        drop(looking);

        let work = plans.iter().flatten().filter_map(|plan| plan.work.as_ref());
        let copies = Vec::from_iter(work.map(|work| (&work.image, &work.target)));
        let copier = (!how.dry_run && !copies.is_empty())
            .then(|| Copier::new(&self.link, "Copying", copies));

        let results = routes.iter().zip(&plans).map(async |(route, plan)| {
            let state = match plan {
                Ok(Plan { work: None, .. }) => Ok(State::Present),
                Ok(Plan { work: Some(work), .. }) => work.run(route, copier.as_ref()).await,
                Err(error) => Err(Report::from(error).into()),
            };
            let state = state.with_context(|| format!("cannot mirror {}", route.source));
            let state = state.unwrap_or_else(|error| State::Failed(Report::from(&error)));
            let digest = plan.as_ref().ok().map(|plan| plan.digest);
            Mirrored { route: route.clone(), digest, state }
        });
        Ok(join_all(results).await)
    }

    async fn plan(&self, route: &Route, owns_tag: bool, how: &Mirror) -> Result<Plan> {
        let Route { source: from, destination: to } = route;
        let source = match &how.from_archive {
            Some(layout) => Source::Layout(layout.clone()),
            None => Source::Registry(self.repository(from, Intent::Pull)),
        };
        let unreadable = "cannot read the source";
        let load = async || source.load(&self.link, from, None).await.context(unreadable);
        let mut version = to.version();

        let (target, found, image, whole) = if let Some(layout) = &how.to_archive {
            let image = load().await?;
            let found = layout.find(to)?.map(|entry| entry.digest);
            // In a slot, so that the limit on jobs also bounds how many blobs are read from the disk.
            let check = || async { Ok(holds(layout, &image).await?) };
            let whole = found.is_some() && self.link.retry(check).await?;
            (Target::Layout(layout.clone()), found, image, whole)
        } else {
            let target = self.repository(to, if how.dry_run { Intent::Pull } else { Intent::Push });
            let look = async |version: &str| {
                let found = self.link.retry(|| target.resolve(version)).await;
                found.with_context(|| format!("cannot look into {}", to.registry()))
            };
            let found = look(&version).await?;
            if let Some(digest) = found
                && source.resolve(&self.link, from).await.context(unreadable)? == found
            {
                return Ok(Plan { digest, work: None });
            }
            // Registries clear out what has no tag, so a pinned image takes its own if it is free.
            if let (Some(tag), Some(_), true) = (to.tag(), to.digest(), owns_tag)
                && look(tag).await?.is_none()
            {
                version = tag.to_owned();
            }
            (Target::Registry(target.clone()), found, load().await?, true)
        };

        let digest = image.descriptor.digest;
        let replaces = found.is_some_and(|found| found != digest);
        let needed = found != Some(digest) || !whole;
        Ok(Plan {
            digest,
            work: needed.then_some(Work { source, target, image, version, replaces }),
        })
    }
}

impl Work {
    async fn run<'a>(&'a self, route: &Route, copier: Option<&Copier<'a>>) -> Result<State> {
        let Some(copier) = copier else {
            return Ok(if self.replaces { State::Outdated } else { State::Missing });
        };
        copier.copy(&self.source, &self.image, &self.target, &self.version).await?;
        if let Target::Layout(layout) = &self.target {
            layout.set_name(&route.destination, &self.image.descriptor)?;
        }
        Ok(if self.replaces { State::Updated } else { State::Copied })
    }
}

/// Whether every piece of `image` is in `layout`, undamaged.
async fn holds(layout: &Layout, image: &Image) -> Result<bool> {
    let mut pending = vec![image];
    while let Some(image) = pending.pop() {
        for blob in image.own_blobs().into_iter().chain([&image.descriptor]) {
            if !is_intact(layout, blob).await? {
                return Ok(false);
            }
        }
        pending.extend(&image.children);
    }
    Ok(true)
}

/// For each route, whether it may set its tag. One that is pulled by the tag goes before any pin.
fn tag_owners(routes: &[Route]) -> Vec<bool> {
    fn tag(name: &Reference) -> (&str, &str, &str) {
        (name.registry(), name.repository(), name.tag().unwrap_or("latest"))
    }
    let names = routes.iter().map(|route| &route.destination);
    let mut taken: HashSet<_> = names.clone().filter(|it| it.digest().is_none()).map(tag).collect();
    names
        .map(|name| name.digest().is_none() || name.tag().is_some() && taken.insert(tag(name)))
        .collect()
}

/// Fails the routes that would put different images under one name.
fn refuse_clashes(routes: &[Route], plans: &mut [Result<Plan>]) {
    let mut claims = HashMap::<_, Vec<_>>::new();
    for (index, (Route { destination: to, .. }, plan)) in routes.iter().zip(&*plans).enumerate() {
        let claim = plan.as_ref().ok().map(|plan| (index, plan.digest));
        claims.entry((to.registry(), to.repository(), to.version())).or_default().extend(claim);
    }
    for claims in claims.values() {
        for &(index, digest) in claims {
            if let Some(&(other, _)) = claims.iter().find(|(_, other)| *other != digest) {
                let Route { source, destination } = &routes[other];
                let error = anyhow!("{source} is another image, and also maps to {destination}");
                plans[index] =
                    Err(error.hint(format!("tell them apart with {LAYOUT} host or {MAP}")));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_has_one_owner() {
        let pin = |name: &str, content| format!("{name}@{}", Digest::of(content));
        let names =
            [pin("a:1", "x"), "a:1".into(), pin("b:1", "x"), pin("b:1", "y"), pin("c", "x")];
        let routes = names.map(|name| {
            let name: Reference = name.parse().unwrap();
            Route { source: name.clone(), destination: name }
        });
        assert_eq!(tag_owners(&routes), [false, true, true, false, false]);
    }
}
