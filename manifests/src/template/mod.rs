//! Renders the three kinds of template that Kubernetes' addons come in.

mod builtin;
mod detect;
mod filters;
mod jinja;
mod mutable;
mod placeholders;
mod rewrite;
mod shape;
mod values;

use std::path::Path;

use anyhow::Result;

pub use self::builtin::builtin_addons;
use self::placeholders::FindBlanks;
pub use self::values::Values;
use crate::source::Source;

/// How a template marks its blanks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// Jinja, as Salt sets it up.
    Jinja,
    /// `__PILLAR__DNS__DOMAIN__`.
    Pillar,
    /// `$DNS_DOMAIN`.
    Env,
}

impl Syntax {
    /// The syntax that a file's extension declares.
    pub fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "in" | "j2" | "jinja" => Some(Self::Jinja),
            "base" => Some(Self::Pillar),
            "sed" => Some(Self::Env),
            _ => None,
        }
    }

    /// The syntax of a file whose name declares none, or `None` for a plain manifest.
    pub fn of_text(text: &str) -> Option<Self> {
        detect::is_jinja(text).then_some(Self::Jinja)
    }

    /// Whether `template` is there only for others to import: it defines macros, and its `rendered`
    /// text holds no document.
    pub fn is_library(self, template: &Source, rendered: &Source) -> bool {
        let is_blank = |line: &str| line.trim().is_empty() || line.trim().starts_with('#');
        self == Self::Jinja
            && rendered.text().lines().all(is_blank)
            && shape::defines_macros(template.text())
    }

    /// Renders `template`. Jinja's `include` and `import` read from `folder`.
    pub fn render(
        self,
        template: &Source,
        values: &Values,
        folder: Option<&Path>,
    ) -> Result<Source> {
        let fill = |find_blanks| {
            placeholders::render(template.text(), find_blanks, values)
                .map_err(|problem| template.blame(problem))
        };
        let text = match self {
            Self::Jinja => jinja::render(template, values, folder)?,
            Self::Pillar => fill(placeholders::pillar_blanks as FindBlanks)?,
            Self::Env => fill(placeholders::env_blanks)?,
        };
        // From here on, lines are those of the result, and messages must say so.
        Ok(template.with_text(text).renamed(format!("{} (rendered)", template.name())))
    }
}

impl Values {
    /// Adds a Salt pillar file, which can itself be Jinja.
    pub fn add_pillar(&mut self, file: &Source) -> Result<()> {
        match Syntax::of_text(file.text()) {
            Some(syntax) => self.add_below(&["pillar"], &syntax.render(file, self, file.folder())?),
            None => self.add_below(&["pillar"], file),
        }
    }
}
