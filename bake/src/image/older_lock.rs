//! Tells the user's edits from kbake's own changes, under a lock that another version wrote.

use anyhow::Result;
use kbake_common::digest::Digest;

use super::Request;
use super::inputs::Inputs;
use crate::context::Context;
use crate::lock::{Lock, Requested, digests};
use crate::recipe::{Recipe, Released, Variant};

/// Gives each input that the user has not edited the digest that `lock` has for it, so that
/// comparing `requested` with the lock then finds only the user's edits.
pub(super) fn adopt_unedited(
    context: &Context,
    request: &Request,
    inputs: &Inputs,
    lock: &Lock,
    requested: &mut Requested,
) -> Result<()> {
    // A lock of kbake 0.2.0 has no name, even if the image had one in its release.
    requested.name.take_if(|_| lock.asked.name.is_none());
    let is_built_in = Recipe::is_built_in(&request.distro);
    let released = Released::find(&lock.kbake);
    let old_recipe = Recipe::load(&request.distro, Variant { released, ..request.variant() }).ok();
    for (name, current) in &mut requested.inputs {
        let Some(&locked) = lock.asked.inputs.get(name).filter(|locked| *locked != current) else {
            continue;
        };
        let is_unedited = match name.as_str() {
            digests::RECIPE | digests::BUILT_IN if is_built_in => true,
            digests::RECIPE => old_recipe.as_ref().map(digests::of_recipe) == Some(locked),
            // Nothing is known of the built-in files of any other version.
            digests::BUILT_IN => released.is_none_or(|released| {
                old_recipe.as_ref().and_then(|it| built_in_digest(it, released)) == Some(locked)
            }),
            _ => inputs.extras.had_digest(context.cache(), *current, locked)?,
        };
        if is_unedited {
            *current = locked;
        }
    }
    Ok(())
}

fn built_in_digest(recipe: &Recipe, released: Released) -> Option<Digest> {
    let each = released.built_in_digests(&recipe.all_overlays(), &recipe.scripts)?;
    Some(digests::of_built_in(&each))
}
