//! Installed trees in the cache: saving one, restoring it, and guessing which will be wanted.

use anyhow::Result;
use kbake_common::digest::Digest;

use crate::cache::{Blob, key};
use crate::context::Context;
use crate::recipe::Recipe;
use crate::sandbox::Root;

pub(super) async fn save(context: &Context, root: &Root, key: Digest) -> Result<()> {
    let draft = context.with_cache(move |cache| cache.empty_draft(key)).await?;
    let tree = match root.pack_for_cache(draft.file.path().to_owned()).await {
        Ok(tree) => tree,
        Err(error) => return draft.discard().and(Err(error)),
    };
    context.cache().keep(draft, &tree)?;
    context.cache().note(key, &tree)
}

/// Fills the empty `root` with the tree that is cached under `key`, if there is one and it is intact.
/// In any other case `root` is left empty.
pub(super) async fn restore(context: &Context, root: &Root, key: Digest) -> Result<bool> {
    let Some(tree) = context.cache().recall::<Blob>(key) else { return Ok(false) };
    let _task = context.progress.task("Taking the installed packages from the cache", None);
    context.cache().claim(&tree);
    // The tree is hashed while it is unpacked, which is safe because none of its programs runs yet.
    let (is_intact, unpacked) = tokio::join!(
        context.with_cache(move |cache| Ok(cache.has(&tree))),
        root.unpack(context.cache().path(&tree))
    );
    let restored = match is_intact {
        Ok(true) => unpacked.map(|()| true),
        damaged_or_failed => damaged_or_failed,
    };
    if !matches!(restored, Ok(true)) {
        // Half a tree would hold memory that the next tree needs.
        root.clear().await?;
    }
    restored
}

/// The tree of a recipe's last bake, restored before it is known which tree this bake needs.
///
/// That depends on Kubernetes' version, which a tarball tells only once it is unpacked.
pub(crate) struct Guess {
    pub(crate) root: Root,
    pub(super) key: Digest,
}

impl Guess {
    /// Restores the recipe's last tree into the empty `root`. An error is ignored, because the
    /// install stage restores its own tree in that case, and reports any error then.
    pub(crate) async fn make(context: &Context, recipe: &Recipe, root: Root) -> Option<Self> {
        let key = context.cache().recall(last_tree(recipe))?;
        restore(context, &root, key).await.ok()?.then_some(Self { root, key })
    }

    pub(super) fn set_next(context: &Context, recipe: &Recipe, key: Digest) -> Result<()> {
        context.cache().note(last_tree(recipe), &key)
    }
}

fn last_tree(recipe: &Recipe) -> Digest {
    key("last tree", &(&recipe.name, recipe.architecture))
}
