//! Checks that YAML reads each value that was put into a template as the text that it is.
//!
//! The *model* is the rendered template with a harmless word, a *stand-in*, for each risky value.
//! The real result must parse to the same tree, with each value in place of its stand-in.

use crate::yaml::{self, IntendedChange, Node, Style};

const STAND_IN_START: &str = "kbake0value";
const STAND_IN_END: &str = "0end";

/// What a message says of the value that [`find_misread`] has found.
pub(super) const MISREAD: &str =
    "would change the structure of the YAML around it, or be read as a number, a boolean or null";

/// The words that kubectl's YAML parser reads as null, a boolean or a number, besides `true` and `false`.
const TYPED_WORDS: [&str; 12] =
    ["~", "null", "y", "yes", "on", "n", "no", "off", ".inf", "+.inf", "-.inf", ".nan"];

/// Whether YAML could read `value` as something other than its text.
pub(super) fn is_risky(value: &str) -> bool {
    has_punctuation(value) || loses_spelling(value)
}

/// Whether `text` without quotes gets a type that is spelled differently, as `0123` becomes 83.
fn loses_spelling(text: &str) -> bool {
    let is_canonical = text.parse::<i64>().is_ok_and(|integer| integer.to_string() == text)
        || text
            .parse::<f64>()
            .is_ok_and(|float| text.contains('.') && format!("{float:?}") == text);
    let is_word = TYPED_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    is_word || is_number(text) && !is_canonical
}

/// Whether `text` without quotes is a number in YAML 1.1 or 1.2.
fn is_number(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let digits = unsigned.replace('_', "").to_ascii_lowercase();
    let has_radix = |(prefix, radix): (&str, u32)| {
        digits.strip_prefix(prefix).is_some_and(|rest| u64::from_str_radix(rest, radix).is_ok())
    };
    unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        && (digits.parse::<f64>().is_ok()
            || [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().any(has_radix))
}

/// Whether `value` has a character that can mean something to YAML.
pub(super) fn has_punctuation(value: &str) -> bool {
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
        let (text, style) = old.scalar()?;
        let filled = fill(text, self.0, None);
        // A value that YAML would give another type is not an intended change.
        (style != Style::Plain || !loses_spelling(&filled)).then_some(filled)
    }
}
