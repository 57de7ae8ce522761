//! Mirrors a set of images: looks at all of them, then copies those that are missing.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use kbake_common::error::{Advise, Report};
use kbake_common::reference::Reference;

use super::copier::Copier;
use super::plan::{Plan, Planner};
use super::route::{Mirror, Mirrored, Route, Selection, State};
use crate::registry::Registries;
use crate::setting_names::{LAYOUT, MAP};

impl Registries {
    /// Copies each of `routes` that needs it. One that fails does not stop the others.
    pub async fn mirror(&self, routes: &[Route], how: &Mirror) -> Result<Vec<Mirrored>> {
        self.mirror_selected(routes, how, &Selection::default()).await
    }

    /// The same for the parts of each image that `selection` names.
    pub async fn mirror_selected(
        &self,
        routes: &[Route],
        how: &Mirror,
        selection: &Selection,
    ) -> Result<Vec<Mirrored>> {
        if how.to_archive.is_none() {
            self.prepare(routes.iter().map(|route| &route.destination), how.dry_run).await?;
        }
        let looking = self.transfers.progress().task("Looking at the images", None);
        let plans = routes.iter().zip(tag_owners(routes));
        let plans =
            plans.map(|(route, owner)| Planner::new(self, route, how).plan(owner, selection));
        let mut plans = join_all(plans).await;
        refuse_clashes(routes, &mut plans);
        drop(looking);

        let copies = Vec::from_iter(
            plans
                .iter()
                .flatten()
                .flat_map(|plan| plan.copies.iter().map(|copy| (&copy.image, &plan.target))),
        );
        let copier = (!how.dry_run && !copies.is_empty())
            .then(|| Copier::new(&self.transfers, "Copying", copies));

        let results = routes.iter().zip(&plans).map(async |(route, plan)| {
            let state = match plan {
                Ok(plan) => carry_out(plan, copier.as_ref()).await,
                Err(error) => Err(Report::from(error).into()),
            };
            let state = state.with_context(|| format!("cannot mirror {}", route.source));
            let state = state.unwrap_or_else(|error| State::Failed(Report::from(&error)));
            let digest = plan.as_ref().ok().map(|plan| plan.digest);
            Mirrored { route: route.clone(), digest, state }
        });
        Ok(join_all(results).await)
    }
}

/// With no `copier`, it only says how the destination stands.
async fn carry_out<'a>(plan: &'a Plan, copier: Option<&Copier<'a>>) -> Result<State> {
    let Some(copier) = copier.filter(|_| plan.state != State::Present) else {
        return Ok(plan.state.clone());
    };
    for copy in &plan.copies {
        copier.deliver(&plan.source, copy, &plan.target).await?;
    }
    Ok(if plan.state == State::Outdated { State::Updated } else { State::Copied })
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
