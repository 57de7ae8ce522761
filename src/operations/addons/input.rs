//! One manifest of a run, and where it goes.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use kbake_common::reject;
use kbake_manifests::Kustomization;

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

/// Refuses to put the files of kustomizations among manifests that are to be applied.
pub(crate) fn refuse_kustomizations(inputs: &[Input]) -> Result<()> {
    let is_one = |input: &&Input| {
        Kustomization::FILE_NAMES.iter().any(|name| input.output.ends_with(name)) && !input.rendered
    };
    if let Some(input) = inputs.iter().find(is_one) {
        reject!("{} is a kustomization, which is no manifest until it is built", input.name;
            "name the folder of each kustomization that you deploy, and not one above them");
    }
    Ok(())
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
