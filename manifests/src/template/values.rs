//! The variables of templates, typed as Salt types them.

use anyhow::Result;
use indexmap::IndexMap;
use kbake_common::error::nearest;
use kbake_common::{privacy, reject};
use minijinja::Value;
use minijinja::value::ValueKind;

use super::detect::printed_names;
use super::mutable::{ReadLog, lock, logged_dict, make_mutable};
use super::structure;
use crate::problem::Problem;
use crate::setting_names::{PILLAR, SET, TEMPLATE, VALUES};
use crate::text_file::TextFile;
use crate::yaml::{self, Kind, MAX_DEPTH, Node, Style};

/// What kubectl's YAML parser takes for the end of a line.
const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// Top-level variables. What is added later wins, and mappings merge key by key.
#[derive(Debug, Clone)]
pub struct Values {
    root: Data,
    /// The permissions that the files of values have in common.
    mode: u32,
    /// The keys that [`Self::set`] was given.
    assigned_keys: Vec<String>,
    /// Shared between clones.
    reads: ReadLog,
}

#[derive(Debug, Clone)]
enum Data {
    /// A quoted string or a list, which a later value replaces whole.
    Leaf(Value),
    /// A scalar without quotes, and its spelling, which its type may have lost.
    Plain(Value, String),
    Mapping(IndexMap<Value, Data>),
}

impl Default for Values {
    /// Starts with an empty `pillar` and `grains`, since Salt always defines both.
    fn default() -> Self {
        let empty = ["pillar", "grains"].map(|name| (name.into(), Data::Mapping(IndexMap::new())));
        let (assigned_keys, reads) = Default::default();
        Self { root: Data::Mapping(empty.into()), mode: privacy::PUBLIC, assigned_keys, reads }
    }
}

impl Values {
    /// Adds a YAML or JSON file of top-level variables.
    pub fn add_file(&mut self, file: &TextFile) -> Result<()> {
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
        self.root.merge(Data::nested(&path, data));
        self.assigned_keys.push(path.join("."));
        Ok(())
    }

    /// Counts every key of [`Self::set`] as read. Helm does not tell which of them a chart reads.
    pub fn count_all_as_read(&self) {
        lock(&self.reads).extend(self.assigned_keys.iter().cloned());
    }

    /// Refuses a key of [`Self::set`] that no template has read, which is most likely misspelt.
    pub fn check_all_read(&self) -> Result<()> {
        let unread = self.unread_keys();
        let Some(key) = unread.first() else { return Ok(()) };
        let reads = lock(&self.reads);
        let under_a_root = |read: &&str| read.split_once('.').is_some_and(|(_, rest)| rest == key);
        let read_keys = || reads.iter().map(String::as_str);
        let hint = match read_keys()
            .filter(under_a_root)
            .min()
            .or_else(|| nearest(key, read_keys()))
        {
            Some(near) => format!("did you mean {near}?"),
            None => format!(
                "leave it out, or pass {TEMPLATE} jinja if a plain manifest is meant to be a template"
            ),
        };
        reject!("no template reads {key}, which {SET} gives a value"; "{hint}")
    }

    /// The keys of [`Self::set`] that no template has read.
    pub fn unread_keys(&self) -> Vec<String> {
        let reads = lock(&self.reads);
        self.assigned_keys.iter().filter(|key| !reads.contains(*key)).cloned().collect()
    }

    /// All the variables, for templates that another crate renders.
    pub fn variables(&self) -> impl serde::Serialize + use<> {
        self.root.to_value()
    }

    /// A variable that was given a value, and that `text` would print if it were Jinja.
    pub fn printed_by<'t>(&self, text: &'t str) -> Option<&'t str> {
        let Data::Mapping(variables) = &self.root else { return None };
        printed_names(text).find(|&name| match variables.get(&Value::from(name)) {
            Some(Data::Mapping(entries)) => !entries.is_empty(),
            other => other.is_some(),
        })
    }

    /// Adds the mappings in `file` below the key `path`.
    pub(super) fn add_below(&mut self, path: &[&str], file: &TextFile) -> Result<()> {
        self.mode &= file.mode();
        for root in yaml::parse(file.text()).map_err(|problem| file.error_for(problem))? {
            if root.is_mapping() {
                self.root.merge(Data::nested(path, Data::of(&root, typed_as_in_salt)));
            } else if !root.is_null() {
                let hint = "write it as lines of `name: value`";
                return Err(file.error_for(Problem::new(
                    root.span.start,
                    "values must be a mapping",
                    hint,
                )));
            }
        }
        Ok(())
    }

    /// The permissions that the files of values have in common.
    pub fn mode(&self) -> u32 {
        self.mode
    }

    /// The variables for one run of a Jinja template, which may change them.
    pub(super) fn to_context(&self) -> Value {
        self.root.to_context(String::new(), &self.reads)
    }

    /// Each text among the values that YAML could read as more than text, with its dotted name.
    pub(super) fn risky_texts(&self) -> Vec<(String, String)> {
        let mut found = Vec::new();
        collect_risky_texts(&self.root.to_value(), "", &mut found);
        found
    }

    /// The value at `path`, unless it is missing or null. A scalar is the text that was written.
    pub(super) fn as_written(&self, path: &[&str]) -> Option<Value> {
        let found = path.iter().try_fold(&self.root, |data, &key| match data {
            Data::Mapping(entries) => entries.get(&Value::from(key)),
            _ => None,
        })?;
        found.log_whole(&path.join("."), &self.reads);
        match found {
            Data::Plain(value, text) => (!value.is_none()).then(|| text.into()),
            other => Some(other.to_value()),
        }
    }

    /// A copy that has `value` at `path`.
    pub(super) fn with(&self, path: &[&str], value: Value) -> Self {
        let mut copy = self.clone();
        copy.root.merge(Data::nested(path, Data::Leaf(value)));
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

    /// `prefix` is the dotted name of this value with a final dot, or empty for the root.
    fn to_context(&self, prefix: String, reads: &ReadLog) -> Value {
        let Self::Mapping(entries) = self else { return make_mutable(self.to_value()) };
        let entry = |(key, data): (&Value, &Self)| {
            (key.clone(), data.to_context(format!("{prefix}{key}."), reads))
        };
        logged_dict(entries.iter().map(entry).collect(), prefix, reads)
    }

    /// Logs this value, which is called `name`, and everything in it as read.
    fn log_whole(&self, name: &str, reads: &ReadLog) {
        lock(reads).insert(name.to_owned());
        if let Self::Mapping(entries) = self {
            entries.iter().for_each(|(key, data)| data.log_whole(&format!("{name}.{key}"), reads));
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

fn collect_risky_texts(value: &Value, name: &str, found: &mut Vec<(String, String)>) {
    if let Some(text) = value.as_str() {
        found.extend(structure::is_risky(text).then(|| (name.to_owned(), text.to_owned())));
        return;
    }
    // This yields a list's items, or a mapping's keys, which a template can print too.
    for item in value.try_iter().into_iter().flatten() {
        let is_key = value.kind() == ValueKind::Map;
        let inner = if is_key { format!("{name}.{item}") } else { name.to_owned() };
        let inner = inner.trim_start_matches('.');
        collect_risky_texts(&item, inner, found);
        if is_key {
            collect_risky_texts(&value.get_item(&item).unwrap_or_default(), inner, found);
        }
    }
}

/// The value of an assignment: a quoted string, a flow collection, or else one word.
///
/// Returns `None` if the value has a line break, even an escaped one.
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
        // Inside brackets or braces, `null` can only mean YAML's null.
        let typing = |word: &str| if word == "null" { typed(word) } else { typed_losslessly(word) };
        return root.search(&has_break).is_none().then(|| Data::of(root, typing));
    }
    Some(Data::Plain(typed_losslessly(text), text.to_owned()))
}

/// Whether a node is `{region}` or `{{ .Labels.name }}`, which only happen to parse as mappings.
fn is_braced_text(node: &Node<'_>) -> bool {
    node.entries().iter().any(|entry| entry.key.text().is_none() || entry.value.span.is_empty())
}

/// Types a scalar of a file as Salt does, except that a number such as `1.10` or `007`, which would
/// be printed differently, stays text.
fn typed_as_in_salt(text: &str) -> Value {
    let value = typed(text);
    if value.is_number() { typed_losslessly(text) } else { value }
}

/// Types a scalar only if that keeps its spelling, so that `1.10` and the country `no` stay text.
fn typed_losslessly(text: &str) -> Value {
    let value = typed(text);
    if value.to_string().eq_ignore_ascii_case(text) { value } else { text.into() }
}

/// Types a plain scalar by YAML 1.1.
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
