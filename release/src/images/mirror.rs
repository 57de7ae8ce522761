//! Mirrors a set of images: looks at all of them, then copies those that are missing.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use kbake_common::error::{Advise, Report};
use kbake_common::reference::Reference;

use super::copier::Copier;
use super::location::Location;
use super::plan::{Plan, Planner};
use super::referrers;
use super::route::{MirrorOptions, Mirrored, Route, State};
use crate::registry::{Intent, Registries};
use crate::setting_names::{LAYOUT, MAP};

impl Registries {
    /// Copies each of `routes` that needs it. One that fails does not stop the others.
    pub async fn mirror(&self, routes: &[Route], options: &MirrorOptions) -> Result<Vec<Mirrored>> {
        let from_archive = options.from_archive.as_ref().map(Location::archive).transpose()?;
        let to_archive = options.to_archive.as_ref().map(Location::archive).transpose()?;
        // With no archive to copy it from, an image that has moved already is only looked for.
        let is_pushed = |route: &Route| from_archive.is_some() || !route.is_in_place();
        if to_archive.is_none() {
            let pushed = routes.iter().filter(|route| is_pushed(route));
            self.ensure_repositories(pushed.map(|route| &route.destination), options.dry_run)
                .await?;
        }
        let planner = |route| {
            let intent =
                if is_pushed(route) && !options.dry_run { Intent::Push } else { Intent::Pull };
            let source = from_archive.clone().map_or_else(|| self.source(&route.source), Ok)?;
            let target =
                to_archive.clone().unwrap_or_else(|| self.location(&route.destination, intent));
            Ok(Planner { registries: self, route, options, source, target })
        };
        let planners = routes.iter().map(planner).collect::<Result<Vec<_>>>()?;

        let looking = self.transfers.progress().task("Looking at the images", None);
        let plans = planners
            .iter()
            .zip(tag_owners(routes))
            .map(|(planner, owns_tag)| planner.plan(owns_tag));
        let mut plans = join_all(plans).await;
        refuse_clashes(routes, &mut plans);
        drop(looking);

        let mut copies = Vec::new();
        for (planner, plan) in planners.iter().zip(&plans) {
            let deliveries = plan.iter().flat_map(|plan| &plan.deliveries);
            copies.extend(deliveries.map(|delivery| (&delivery.image, &planner.target)));
        }
        let copier = (!options.dry_run && !copies.is_empty())
            .then(|| Copier::new(&self.transfers, "Copying", copies));

        let results = planners.iter().zip(&plans).map(async |(planner, plan)| {
            let state = match plan {
                Ok(plan) => carry_out(planner, plan, copier.as_ref()).await,
                Err(error) => Err(Report::from(error).into()),
            };
            let state = state.with_context(|| format!("cannot mirror {}", planner.route.source));
            let state = state.unwrap_or_else(|error| State::Failed(Report::from(&error)));
            let digest = plan.as_ref().ok().and_then(|plan| plan.digest);
            Mirrored { route: planner.route.clone(), digest, state }
        });
        let results = join_all(results).await;
        if let (Some(archive), Some(copier)) = (&options.to_archive, copier) {
            archive.set_names(copier.into_archived())?;
        }
        Ok(results)
    }
}

/// Copies what `plan` lists, and returns the destination's new state. A dry run has no `copier`.
async fn carry_out<'a>(
    planner: &'a Planner<'_>,
    plan: &Plan,
    copier: Option<&Copier<'a>>,
) -> Result<State> {
    let Some(copier) = copier.filter(|_| plan.state != State::Present) else {
        return Ok(plan.state.clone());
    };
    for delivery in &plan.deliveries {
        let copied = copier.deliver(&planner.source, delivery, &planner.target).await;
        if delivery.name == planner.route.destination {
            copied?;
        } else {
            copied
                .context("cannot copy its signatures and other referrers")
                .hint(referrers::how_to_skip())?;
        }
    }
    Ok(if plan.state == State::Outdated { State::Updated } else { State::Copied })
}

/// For each route, whether it may set its tag. A route by tag comes before any that pins a digest.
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
        let claim = plan.as_ref().ok().and_then(|plan| Some((index, plan.digest?)));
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
    use kbake_common::digest::Digest;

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
