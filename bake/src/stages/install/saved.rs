//! Installed trees in the cache: saving one, restoring it, and guessing which will be wanted.

use anyhow::Result;
use kbake_common::digest::Digest;

use crate::cache::{Blob, key};
use crate::context::Context;
use crate::recipe::Recipe;
use crate::sandbox::Root;

pub(super) async fn save(context: &Context, root: &Root, key: Digest) -> Result<()> {
    let draft = context.with_cache(move |cache| cache.empty_draft(key)).await?;
    let tree = match root.pack(draft.file.path().to_owned()).await {
        Ok(tree) => tree,
        Err(error) => return draft.discard().and(Err(error)),
    };
    context.cache().keep(draft, &tree)?;
    context.cache().note(key, &tree)
}

/// Fills the empty `root` with the tree that is cached under `key`, if there is one and it is intact.
pub(super) async fn restore(context: &Context, root: &Root, key: Digest) -> Result<bool> {
    let Some(tree) = context.cache().recall::<Blob>(key) else { return Ok(false) };
    let _task = context.progress.task("Taking the installed packages from the cache", None);
    context.cache().claim(&tree);
    // Side by side, as nothing of the tree runs before both are done.
    let (is_intact, unpacked) = tokio::join!(
        context.with_cache(move |cache| Ok(cache.has(&tree))),
        root.unpack(context.cache().path(&tree))
    );
    if is_intact? { unpacked.map(|()| true) } else { root.clear().await.map(|()| false) }
}

/// The tree of a recipe's last bake, restored before it is known which tree this bake needs.
///
/// That depends on Kubernetes' version, which a tarball tells only once it is unpacked.
pub(crate) struct Guess {
    pub(crate) root: Root,
    pub(super) key: Digest,
}

impl Guess {
    /// Restores it into the empty `root`. Whatever goes wrong is left for the install to meet.
    pub(crate) async fn make(context: &Context, recipe: &Recipe, root: Root) -> Option<Self> {
        let key = context.cache().recall(last_tree(recipe))?;
        if let Ok(true) = restore(context, &root, key).await {
            return Some(Self { root, key });
        }
        // Half a tree would hold memory that the install's own tree needs.
        root.clear().await.ok();
        None
    }

    pub(super) fn set_next(context: &Context, recipe: &Recipe, key: Digest) -> Result<()> {
        context.cache().note(last_tree(recipe), &key)
    }
}

fn last_tree(recipe: &Recipe) -> Digest {
    key("last tree", &(&recipe.name, recipe.architecture))
}
