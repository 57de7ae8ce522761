//! Where a recipe, or something that it names, comes from: kbake itself or the user's disk.

use std::cmp::Reverse;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::civil::Date;
use kbake_common::error::{Advise, nearest};
use kbake_common::reject;
use serde::Deserialize;

use crate::data;

/// Marks a built-in key, overlay or script in a recipe.
const PREFIX: &str = "kbake:";

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub(crate) enum Origin {
    /// A path in the overlays crate.
    BuiltIn(String),
    File(PathBuf),
}

impl Origin {
    /// The recipe that a request, or `extends` in `child`, names.
    pub(super) fn recipe(name: &str, child: Option<&Self>) -> Result<Self> {
        let aliases: std::collections::BTreeMap<String, String> = data::table("aliases.toml");
        let built_in = format!("recipes/{}.toml", aliases.get(name).map_or(name, String::as_str));
        if kbake_overlays::file(&built_in).is_some() {
            return Ok(Self::BuiltIn(built_in));
        }
        let path = child.map_or(Path::new(""), Self::folder).join(name);
        if path.is_file() {
            return Ok(Self::File(path));
        }
        let distros = Vec::from_iter(Self::built_in_recipes().map(|recipe| recipe.stem()));
        let names = distros.iter().chain(aliases.keys()).map(String::as_str);
        let hint = match nearest(name, names) {
            Some(near) => format!("did you mean {near}?"),
            None => format!("name a recipe file, or one of {}", distros.join(", ")),
        };
        reject!("there is no distro or recipe file {name:?}"; "{hint}")
    }

    /// The distros, without the bases that they share, the longest supported first.
    pub(super) fn built_in_recipes() -> impl Iterator<Item = Self> {
        #[derive(Deserialize)]
        struct Support {
            security_fixes_until: Date,
        }

        let names = kbake_overlays::files("recipes").into_iter().map(|(name, _)| name);
        let distros = names.filter(|name| !name.contains('/'));
        let mut paths = Vec::from_iter(distros.map(|name| format!("recipes/{name}")));
        paths.sort_by_cached_key(|path| Reverse(data::table::<Support>(path).security_fixes_until));
        paths.into_iter().map(Self::BuiltIn)
    }

    /// Makes a name whole: a built-in one is in `folder`, and a path is relative to its `recipe`.
    pub(super) fn anchor(&mut self, folder: &str, recipe: &Self) {
        match self {
            Self::BuiltIn(name) => *name = format!("{folder}/{name}"),
            Self::File(path) => *path = recipe.folder().join(&*path),
        }
    }

    fn folder(&self) -> &Path {
        match self {
            Self::File(path) => path.parent().unwrap_or(Path::new("")),
            Self::BuiltIn(_) => Path::new(""),
        }
    }

    pub(super) fn canonical(&self) -> Self {
        match self {
            Self::File(path) => path.canonicalize().map_or_else(|_| self.clone(), Self::File),
            Self::BuiltIn(_) => self.clone(),
        }
    }

    pub(super) fn stem(&self) -> String {
        let path = match self {
            Self::BuiltIn(name) => Path::new(name),
            Self::File(path) => path,
        };
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        stem.replace(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c), "-")
    }

    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        match self {
            Self::File(path) => kbake_common::small_file::read(path).invalid(),
            Self::BuiltIn(name) => {
                let bytes = kbake_overlays::file(name).map(<[u8]>::to_vec);
                bytes.with_context(|| format!("{self} is not built in")).invalid()
            }
        }
    }

    pub(crate) fn read_text(&self) -> Result<String> {
        data::to_text(&self.read()?, self)
    }
}

impl From<String> for Origin {
    fn from(text: String) -> Self {
        match text.strip_prefix(PREFIX) {
            Some(name) => Self::BuiltIn(name.to_owned()),
            None => Self::File(text.into()),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(path) => {
                write!(f, "{PREFIX}{}", path.split_once('/').map_or(&**path, |(_, name)| name))
            }
            Self::File(path) => path.display().fmt(f),
        }
    }
}
