//! The built-in recipes and keys as earlier versions of kbake had them.
//!
//! A lock has one digest for a recipe together with all that it extends. To tell a user's edit from
//! a change in a built-in base, the user's recipe is laid over each released version of that base.
//! `overlays/data/released/VERSION` holds only the files that differ from the next version's.

use super::{Origin, Recipe, Variant};

/// The oldest comes first.
const VERSIONS: [&str; 2] = ["0.1.0", "0.2.0"];

impl Recipe {
    /// The recipe `name` as each released kbake would have loaded it, where that one could.
    pub(crate) fn as_released(name: &str, variant: Variant) -> impl Iterator<Item = Self> {
        let load = move |version| Self::load(name, Variant { released: Some(version), ..variant });
        VERSIONS.into_iter().map(load).filter_map(Result::ok)
    }

    pub(crate) fn is_built_in(name: &str) -> bool {
        matches!(Origin::recipe(name, None), Ok(Origin::BuiltIn(_)))
    }
}

impl Origin {
    /// Where a built-in file's text is as kbake `version` had it. With no version, today's.
    pub(super) fn as_of(&self, version: Option<&str>) -> Self {
        let Self::BuiltIn(path) = self else { return self.clone() };
        (VERSIONS.into_iter().skip_while(|&it| Some(it) != version))
            .map(|version| format!("released/{version}/{path}"))
            .find(|copy| kbake_overlays::file(copy).is_some())
            .map_or_else(|| self.clone(), Self::BuiltIn)
    }
}
