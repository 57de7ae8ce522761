//! The variables of templates, typed as Salt types them.

use anyhow::Result;
use indexmap::IndexMap;
use kbake_common::reject;
use minijinja::Value;

use super::detect::printed_names;
use crate::problem::Problem;
use crate::setting_names::{PILLAR, SET, VALUES};
use crate::source::Source;
use crate::yaml::{self, Kind, MAX_DEPTH, Node, Style};

/// What kubectl's YAML parser takes for the end of a line.
const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// Top-level variables. What is added later wins, and mappings merge key by key.
#[derive(Debug, Clone)]
pub struct Values(Data);

#[derive(Debug, Clone)]
enum Data {
    Leaf(Value),
    /// A scalar without quotes, and its spelling, which its type may have lost.
    Plain(Value, String),
    Mapping(IndexMap<Value, Data>),
}

impl Default for Values {
    /// Salt always has a pillar and grains, if empty ones.
    fn default() -> Self {
        let empty = ["pillar", "grains"].map(|name| (name.into(), Data::Mapping(IndexMap::new())));
        Self(Data::Mapping(empty.into()))
    }
}

impl Values {
    /// Adds a YAML or JSON file of top-level variables.
    pub fn add_file(&mut self, file: &Source) -> Result<()> {
        self.add_below(&[], file)
    }

    /// Adds one `dotted.key=value`.
    pub fn set(&mut self, assignment: &str) -> Result<()> {
        let (key, text) = assignment.split_once('=').unwrap_or_default();
        let path: Vec<_> = key.split('.').map(str::trim).collect();
        if path.contains(&"") || path.len() > MAX_DEPTH {
            reject!("{SET} {assignment} is not KEY=VALUE"; "write it as in {SET} pillar.dns_replicas=2");
        }
        // Jinja writes a value as it is, so a second line would be a second key.
        let Some(data) = assigned(text) else {
            reject!(
                "the value of {SET} {key} has a line break";
                "give a value of several lines in {VALUES} or {PILLAR}, and quote it in the template"
            );
        };
        self.0.merge(Data::nested(&path, data));
        Ok(())
    }

    /// A variable that was given a value, and that `text` would print if it were Jinja.
    pub fn printed_by<'t>(&self, text: &'t str) -> Option<&'t str> {
        let Data::Mapping(variables) = &self.0 else { return None };
        printed_names(text).find(|&name| match variables.get(&Value::from(name)) {
            Some(Data::Mapping(entries)) => !entries.is_empty(),
            other => other.is_some(),
        })
    }

    pub(super) fn add_below(&mut self, path: &[&str], file: &Source) -> Result<()> {
        for root in yaml::parse(file.text()).map_err(|problem| file.blame(problem))? {
            if root.is_mapping() {
                self.0.merge(Data::nested(path, Data::of(&root, typed)));
            } else if !root.is_null() {
                let hint = "write it as lines of `name: value`";
                return Err(file.blame(Problem::new(
                    root.span.start,
                    "values must be a mapping",
                    hint,
                )));
            }
        }
        Ok(())
    }

    pub(super) fn to_value(&self) -> Value {
        self.0.to_value()
    }

    /// The value at `path`, unless it is missing or null. A scalar is the text that was written.
    pub(super) fn as_written(&self, path: &[&str]) -> Option<Value> {
        let found = path.iter().try_fold(&self.0, |data, &key| match data {
            Data::Mapping(entries) => entries.get(&Value::from(key)),
            _ => None,
        })?;
        match found {
            Data::Plain(value, text) => (!value.is_none()).then(|| text.into()),
            other => Some(other.to_value()),
        }
    }

    pub(super) fn with(&self, path: &[&str], value: Value) -> Self {
        let mut copy = self.clone();
        copy.0.merge(Data::nested(path, Data::Leaf(value)));
        copy
    }
}

impl Data {
    /// `typing` gives each scalar without quotes its type.
    fn of(node: &Node<'_>, typing: fn(&str) -> Value) -> Self {
        let of = |node| Self::of(node, typing);
        match &node.resolved().kind {
            Kind::Scalar(text, Style::Plain) => Self::Plain(typing(text), text.to_string()),
            Kind::Scalar(text, _) => Self::Leaf(text.into()),
            Kind::Sequence(items) => {
                Self::Leaf(items.iter().map(|item| of(item).to_value()).collect())
            }
            _ => {
                let entries = node.merged_entries().into_iter();
                Self::Mapping(
                    entries.map(|entry| (of(&entry.key).to_value(), of(&entry.value))).collect(),
                )
            }
        }
    }

    fn nested(path: &[&str], data: Self) -> Self {
        path.iter().rfold(data, |data, &key| Self::Mapping([(key.into(), data)].into()))
    }

    fn merge(&mut self, other: Self) {
        match (self, other) {
            (Self::Mapping(entries), Self::Mapping(others)) => {
                for (key, other) in others {
                    entries.entry(key).or_insert(Self::Leaf(Value::UNDEFINED)).merge(other);
                }
            }
            (this, other) => *this = other,
        }
    }

    fn to_value(&self) -> Value {
        match self {
            Self::Leaf(value) | Self::Plain(value, _) => value.clone(),
            Self::Mapping(entries) => {
                Value::from_pairs(entries.iter().map(|(key, data)| (key.clone(), data.to_value())))
            }
        }
    }
}

/// The value of an assignment: a quoted string, a flow collection, or else one word.
///
/// `None` if it has a line break, be that an escaped one.
fn assigned(text: &str) -> Option<Data> {
    if text.contains(LINE_BREAKS) {
        return None;
    }
    if text.starts_with(['"', '\'', '[', '{'])
        && let Ok([root]) = yaml::parse(text).as_deref()
        && root.search(&is_braced_text).is_none()
    {
        let has_break =
            |node: &Node<'_>| node.text().is_some_and(|text| text.contains(LINE_BREAKS));
        // Within brackets, null can only be meant as YAML's.
        let typing = |word: &str| if word == "null" { typed(word) } else { typed_losslessly(word) };
        return root.search(&has_break).is_none().then(|| Data::of(root, typing));
    }
    Some(Data::Plain(typed_losslessly(text), text.to_owned()))
}

/// Whether a node is `{region}` or `{{ .Labels.name }}`, which only happen to parse as mappings.
fn is_braced_text(node: &Node<'_>) -> bool {
    node.entries().iter().any(|entry| entry.key.text().is_none() || entry.value.span.is_empty())
}

/// A tag such as 1.10 must not lose its zero, nor a country such as `no` become False.
fn typed_losslessly(text: &str) -> Value {
    let value = typed(text);
    if value.to_string().eq_ignore_ascii_case(text) { value } else { text.into() }
}

/// Types a plain scalar by YAML 1.1, as Salt does. Salt reads `010` as ten.
fn typed(text: &str) -> Value {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::from(()),
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        _ if !digits.starts_with(|c: char| c.is_ascii_digit()) => text.into(),
        _ => match (text.parse::<i64>(), text.parse::<f64>()) {
            (Ok(integer), _) => integer.into(),
            // `129e6` is a string in YAML 1.1, and so stays a quantity.
            (_, Ok(float)) if text.contains('.') => float.into(),
            _ => text.into(),
        },
    }
}
