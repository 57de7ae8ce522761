//! One manifest of a run, and where it goes.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use kbake_common::reject;

#[derive(Default)]
pub(crate) struct Input {
    /// The name by which messages refer to it.
    pub(crate) name: String,
    /// Its file, or its kustomization's folder. A chart, a built-in addon and standard input have none.
    pub(crate) path: Option<PathBuf>,
    /// Its path below the output folder.
    pub(crate) output: PathBuf,
    pub(crate) rendered: bool,
    /// The text before it was rendered. It is empty unless kbake has rendered it itself.
    pub(super) template: String,
    /// The folder of the chart that it is written into, below the output folder.
    pub(super) new_chart: Option<PathBuf>,
}

impl Input {
    /// Its path with all links resolved, if it has one.
    pub(crate) fn canonical_path(&self) -> Option<PathBuf> {
        self.path.as_ref()?.canonicalize().ok()
    }
}

/// Refuses two inputs for which `place` gives the same path.
pub(crate) fn refuse_same_output(
    inputs: &[Input],
    place: impl Fn(&Input) -> PathBuf,
) -> Result<()> {
    let mut taken = HashMap::new();
    for input in inputs {
        if let Some(other) = taken.insert(place(input), &input.name) {
            reject!("{other} and {} would both be written as {}", input.name, input.output.display(); "leave one out, or give each a run of its own");
        }
    }
    Ok(())
}
