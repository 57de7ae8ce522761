//! Checks that YAML reads each value that was put into a template as the text that it is.
//!
//! The *model* is the rendered template with a harmless word, a *stand-in*, for each risky value.
//! The real result must parse to the same tree, with each value in place of its stand-in.

use crate::yaml::{self, IntendedChange, Node};

const STAND_IN_START: &str = "kbake0value";
const STAND_IN_END: &str = "0end";

/// Whether `value` has a character that can mean something to YAML.
pub(super) fn is_risky(value: &str) -> bool {
    !value.chars().all(|c| c.is_ascii_alphanumeric() || "._/".contains(c))
}

/// The word that stands for the risky value number `index`.
pub(super) fn stand_in(index: usize) -> String {
    format!("{STAND_IN_START}{index}{STAND_IN_END}")
}

/// Replaces the stand-ins in `model` with their `values`, except the one with the index `kept`.
pub(super) fn fill(model: &str, values: &[String], kept: Option<usize>) -> String {
    let mut parts = model.split(STAND_IN_START);
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let replacement = part.split_once(STAND_IN_END).and_then(|(index, rest)| {
            let index = index.parse().ok().filter(|&index| Some(index) != kept)?;
            Some([values.get::<usize>(index)?.as_str(), rest])
        });
        filled.extend(replacement.unwrap_or([STAND_IN_START, part]));
    }
    filled
}

/// The index of a value that `result` does not hold as text, if there is one.
pub(super) fn find_misread(model: &str, values: &[String], result: &str) -> Option<usize> {
    if values.is_empty() || same_structure(model, values, result) == Some(true) {
        return None;
    }
    // One value at a time, with the others in place. Where a value's model is not valid YAML, the
    // template expects YAML there, or has an error of its own that is reported later.
    let breaks = |&index: &usize| {
        same_structure(&fill(model, values, Some(index)), values, result) == Some(false)
    };
    let breaks_alone = |&index: &usize| {
        let mut only_this: Vec<_> = (0..values.len()).map(stand_in).collect();
        only_this[index].clone_from(&values[index]);
        same_structure(model, &only_this, &fill(model, &only_this, None)) == Some(false)
    };
    (0..values.len()).find(breaks_alone).or_else(|| (0..values.len()).find(breaks))
}

/// Whether `result` parses to the tree of `model`, or `None` if `model` is not valid YAML.
fn same_structure(model: &str, values: &[String], result: &str) -> Option<bool> {
    let model = yaml::parse(model).ok()?;
    let intent = FilledIn(values);
    Some(yaml::parse(result).is_ok_and(|result| yaml::confirm(&model, &result, &intent).is_ok()))
}

/// Expects each value wherever the model has its stand-in.
struct FilledIn<'v>(&'v [String]);

impl IntendedChange for FilledIn<'_> {
    fn scalar(&self, old: &Node<'_>) -> Option<String> {
        old.text().map(|text| fill(text, self.0, None))
    }
}
