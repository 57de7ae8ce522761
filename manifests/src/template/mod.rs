//! Renders the three kinds of template that Kubernetes' addons come in.

mod builtin;
mod detect;
mod filters;
mod jinja;
mod mutable;
mod placeholders;
mod printed;
mod rewrite;
mod shape;
mod structure;
mod values;

use std::path::Path;

use anyhow::Result;

pub use self::builtin::builtin_addons;
pub use self::values::Values;
use crate::text_file::TextFile;

/// How a template marks the places where values go.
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
    pub fn is_library(self, template: &TextFile, rendered: &TextFile) -> bool {
        let is_empty = |line: &str| line.trim().is_empty() || line.trim().starts_with('#');
        self == Self::Jinja
            && rendered.text().lines().all(is_empty)
            && shape::defines_macros(template.text())
    }

    /// Renders `template`. Jinja's `include` and `import` read from the template's folder.
    ///
    /// The result is as private as the most private of the files that went into it.
    pub fn render(self, template: &TextFile, values: &Values) -> Result<TextFile> {
        let fill = |found| {
            let text = placeholders::fill(template.text(), found, values);
            anyhow::Ok(template.with_text(text.map_err(|problem| template.error_for(problem))?))
        };
        let rendered = match self {
            Self::Jinja => jinja::render(template, values)?,
            Self::Pillar => fill(placeholders::find_pillar(template.text()))?,
            Self::Env => fill(placeholders::find_env(template.text()))?,
        };
        // Later messages give line numbers of the rendered text, so its name must say that.
        Ok(rendered.restricted_to(values.mode()).renamed(format!("{} (rendered)", template.name())))
    }
}

impl Values {
    /// Adds a Salt pillar file, which can itself be Jinja.
    pub fn add_pillar(&mut self, file: &TextFile) -> Result<()> {
        match Syntax::of_text(file.text()) {
            Some(syntax) => self.add_below(&["pillar"], &syntax.render(file, self)?),
            None => self.add_below(&["pillar"], file),
        }
    }
}
