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
//! | `pieces`, `source` | Hold a file's text, and cut it into documents for all cores. |
//! | `yaml` | Parses a document into a tree that knows where each node stands. |

mod images;
mod pieces;
mod problem;
mod resources;
mod setting_names;
mod source;
mod template;
#[cfg(test)]
mod tests;
mod yaml;

use anyhow::Result;

pub use self::images::{Findings, Image, Layout, LeftAlone, Mapping, Reason, Rules};
pub use self::resources::{Overrides, Quantity, ResourcePolicy};
pub use self::source::Source;
pub use self::template::{Syntax, Values, builtin_addons};

/// The outcome of [`edit`].
#[derive(Debug)]
pub struct Edited {
    /// One for each source, in order.
    pub manifests: Vec<Source>,
    pub findings: Findings,
}

/// Moves the images of rendered manifests, and then sets their resources.
pub fn edit(sources: &[Source], mapping: &Mapping, policy: &ResourcePolicy) -> Result<Edited> {
    let pieces = pieces::cut(sources);
    let (moved, findings) = images::relocate(&pieces, mapping)?;
    let mut manifests = pieces::join(&pieces, &moved);
    if !policy.is_empty() {
        let pieces = pieces::cut(&manifests);
        manifests = pieces::join(&pieces, &resources::set(&pieces, policy)?);
    }
    Ok(Edited { manifests, findings })
}
