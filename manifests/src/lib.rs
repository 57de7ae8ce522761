//! Renders Kubernetes addon manifests, moves their images and sets their resources, changing no
//! other byte.
//!
//! A document is parsed only to learn where its values are. Edits are splices into its text, and
//! a second parse confirms that they changed what was meant and nothing else.
//!
//! | module | does |
//! |---|---|
//! | `template` | Renders Jinja, pillar and `$NAME` templates with their [`Values`]. |
//! | `images` | Finds image references, and moves them as a [`Mapping`] says. |
//! | `resources` | Sets limits and requests as a [`ResourcePolicy`] says. |
//! | `chart`, `kustomization` | Work on what Helm prints, and on a `kustomization.yaml`. |
//! | `earlier_output` | Tells an earlier output of a manifest from a copy that was edited by hand. |
//! | `pieces`, `text_file` | Hold a file's text, and cut it into documents for all cores. |
//! | `yaml` | Parses a document into a tree that knows where each node stands. |

pub mod chart;
mod earlier_output;
mod images;
mod kustomization;
mod pieces;
mod problem;
mod resources;
mod setting_names;
mod template;
#[cfg(test)]
mod tests;
mod text_file;
mod yaml;

use anyhow::Result;

pub use self::earlier_output::differs_only_in_edits;
pub use self::images::{
    Findings, FoundImage, Incomplete, Layout, LeftAlone, Mapping, Reason, Rules, Severity,
};
pub use self::kustomization::Kustomization;
pub use self::resources::{Overrides, Quantity, ResourcePolicy};
pub use self::template::{Syntax, Values, builtin_addons};
pub use self::text_file::TextFile;

/// The outcome of [`edit`].
#[derive(Debug)]
pub struct Edited {
    /// The edited text of each input, in order.
    pub manifests: Vec<TextFile>,
    pub findings: Findings,
}

/// Moves the images of rendered manifests, and then sets their resources.
pub fn edit(sources: &[TextFile], mapping: &Mapping, policy: &ResourcePolicy) -> Result<Edited> {
    let pieces = pieces::cut(sources);
    let (moved, findings) = images::relocate(&pieces, mapping)?;
    let mut manifests = pieces::join(&pieces, &moved);
    if !policy.is_empty() {
        let pieces = pieces::cut(&manifests);
        manifests = pieces::join(&pieces, &resources::set(&pieces, policy)?);
    }
    Ok(Edited { manifests, findings })
}
