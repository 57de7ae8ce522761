//! Sets the limits and requests of containers.

mod amounts;
mod changes;
mod containers;
mod indent;
mod overrides;
mod patch;
mod policy;
mod quantity;
mod writer;

use anyhow::Result;

use self::amounts::{Amounts, Resources};
use self::changes::NewValue;
use self::containers::{Container, containers};
pub use self::overrides::Overrides;
use self::patch::Patch;
pub use self::policy::ResourcePolicy;
pub use self::quantity::Quantity;
use crate::pieces::{self, Piece};
use crate::problem::{Problem, TextResult};
use crate::setting_names::RESOURCES;
use crate::yaml::{self, Node};

/// The new text of each piece in which a container changes.
pub(crate) fn set(pieces: &[Piece<'_>], policy: &ResourcePolicy) -> Result<Vec<Option<String>>> {
    let done = pieces::each(pieces, |_, text| {
        let roots = yaml::parse(text)?;
        let containers = containers(&roots);
        let names: Vec<_> = containers.iter().flat_map(overrides::names).collect();
        Ok((rewrite(text, &roots, &containers, policy)?, names))
    })?;
    let (edited, names): (Vec<_>, Vec<_>) = done.into_iter().unzip();
    if let Some(overrides) = &policy.overrides {
        overrides.check_used(&names.into_iter().flatten().collect())?;
    }
    Ok(edited)
}

fn rewrite(
    text: &str,
    roots: &[Node<'_>],
    containers: &[Container<'_, '_>],
    policy: &ResourcePolicy,
) -> TextResult<Option<String>> {
    let mut patch = Patch::default();
    let wanted = containers
        .iter()
        .map(|container| plan(container, policy, &mut patch))
        .collect::<TextResult<Vec<_>>>()?;
    let splices = roots.first().map(|root| patch.splices(text, root)).unwrap_or_default();
    let Some(first) = splices.first().map(|(range, _)| range.start) else { return Ok(None) };

    let edited = yaml::splice(text, splices).map_err(|at| refusal(text, roots, at))?;
    // This fails, for example, if the edit has removed an anchor that is still in use.
    let after = yaml::parse(&edited).map_err(|_| refusal(text, roots, first))?;
    let results = self::containers(&after);
    for (index, (container, wanted)) in containers.iter().zip(&wanted).enumerate() {
        let result = results
            .get(index)
            .and_then(|result| Resources::read(result.node.get("resources")).ok());
        if result.as_ref() != Some(wanted) {
            let node = container.node.get("resources").unwrap_or(container.node);
            return Err(refusal(text, roots, node.span.start));
        }
    }
    yaml::confirm(roots, &after, &patch).map_err(|at| refusal(text, roots, at))?;
    drop(results);
    drop(after);
    Ok(Some(edited))
}

/// Explains an edit near `at` that did not come out as planned.
fn refusal(text: &str, roots: &[Node<'_>], at: usize) -> Problem {
    let alias = |wanted: &dyn Fn(&Node<'_>) -> bool| {
        roots.iter().find_map(|root| root.search(&|node| node.is_alias() && wanted(node)))
    };
    let nearest = alias(&|node| node.span.start == at || node.resolved().span.contains(&at))
        .or_else(|| alias(&|node| node.span.start >= at))
        .or_else(|| alias(&|_| true));
    let Some(alias) = nearest else { return Problem::unconfirmed(at) };
    let anchor = text[..alias.resolved().span.start].rfind('&').unwrap_or(at);
    let message =
        "this is shared through an anchor, and the containers that use it need different resources";
    let hint = "replace the alias with a copy of what it stands for";
    Problem { also: Some(alias.span.start), ..Problem::new(anchor, message, hint) }
}

/// Adds the changes to one container to `patch`, and returns the resources that it should end up with.
fn plan<'n, 'a>(
    container: &Container<'n, 'a>,
    policy: &ResourcePolicy,
    patch: &mut Patch<'n, 'a>,
) -> TextResult<Resources> {
    let node = container.node;
    let current = Resources::read(node.get("resources"))?;
    let wanted = policy
        .apply(&current, policy.overrides.iter().flat_map(|overrides| overrides.of(container)));
    patch.containers.insert(node.resolved().span.start);
    if wanted == current {
        return Ok(wanted);
    }
    if let Some((resource, request, limit)) = wanted.excess().filter(|_| current.excess().is_none())
    {
        let message = format!(
            "container {} would request {request} of {resource}, above its limit of {limit}",
            container.name()
        );
        return Err(Problem::new(
            node.span.start,
            message,
            format!("give both the request and the limit in {RESOURCES}"),
        ));
    }

    let Some(resources) = node.get("resources").filter(|resources| !resources.entries().is_empty())
    else {
        let sections = wanted.sections().into_iter().filter(|(_, amounts)| !amounts.is_empty());
        let new = NewValue::Mapping(
            sections.map(|(key, amounts)| (key.to_owned(), section(amounts))).collect(),
        );
        patch.change(node, node, "resources", Some(new));
        return Ok(wanted);
    };
    for ((key, current), (_, wanted)) in current.sections().into_iter().zip(wanted.sections()) {
        match resources.get(key).filter(|section| !section.entries().is_empty()) {
            _ if current == wanted => {}
            None => patch.change(node, resources, key, Some(section(wanted))),
            Some(_) if wanted.is_empty() => patch.change(node, resources, key, None),
            Some(section) => {
                for name in current.keys().filter(|name| !wanted.contains_key(*name)) {
                    patch.change(node, section, name, None);
                }
                for (name, amount) in
                    wanted.iter().filter(|(name, amount)| current.get(*name) != Some(amount))
                {
                    patch.change(node, section, name, Some(NewValue::Amount(amount.clone())));
                }
            }
        }
    }
    Ok(wanted)
}

fn section(amounts: &Amounts) -> NewValue {
    NewValue::Mapping(
        amounts
            .iter()
            .map(|(name, amount)| (name.clone(), NewValue::Amount(amount.clone())))
            .collect(),
    )
}
