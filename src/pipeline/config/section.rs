//! A kind of table, and the keys that its type gives it.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

#[derive(Clone, Copy)]
pub(crate) struct Section {
    /// Empty for the top of the file.
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) keys: fn() -> Vec<Key>,
    pub(crate) repeats: bool,
    /// Keys of one value that take a list all the same, which makes a job of each value.
    pub(crate) matrix: &'static [&'static str],
    /// Lists in which one text can hold several values.
    pub(crate) with_commas: &'static [&'static str],
    pub(crate) required: &'static [&'static str],
    /// The first of each pair means nothing without the second.
    pub(crate) needs: &'static [(&'static str, &'static str)],
    /// The first of each pair cannot go with the second.
    pub(crate) conflicts: &'static [(&'static str, &'static str)],
    /// The cargo feature for want of which this kbake refuses the table.
    pub(crate) lacks_feature: Option<&'static str>,
}

impl Section {
    /// A single table, whose keys are the fields of `T`.
    pub(crate) const fn of<T: JsonSchema>(name: &'static str, about: &'static str) -> Self {
        Self {
            name,
            about,
            keys: keys_of::<T>,
            repeats: false,
            matrix: &[],
            with_commas: &[],
            required: &[],
            needs: &[],
            conflicts: &[],
            lacks_feature: None,
        }
    }

    /// What messages call it.
    pub(crate) fn title(&self) -> String {
        match (self.name, self.repeats) {
            ("", _) => "the top of the file".to_owned(),
            (name, true) => format!("[[{name}]]"),
            (name, false) => format!("[{name}]"),
        }
    }

    pub(super) fn takes_list(&self, key: &Key) -> bool {
        key.kind == Kind::List || self.matrix.contains(&&*key.name)
    }
}

pub(crate) struct Key {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) description: String,
    /// Unless that is nothing, false or an empty list.
    pub(super) default: Option<Value>,
    /// Every value that it can have, if there are only a few.
    pub(super) choices: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// It is off unless it is `true`.
    Switch,
    /// It is on unless it is `false`.
    Boolean,
    Text,
    List,
}

fn keys_of<T: JsonSchema>() -> Vec<Key> {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<T>();
    let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    fields.map(|(name, field)| Key::new(name, field)).collect()
}

impl Key {
    /// `field` is its derived schema.
    fn new(name: &str, field: &Value) -> Self {
        let kind = match field["type"].as_str() {
            Some("boolean") if field["default"] == true => Kind::Boolean,
            Some("boolean") => Kind::Switch,
            Some("array") => Kind::List,
            _ => Kind::Text,
        };
        let default = Some(&field["default"]).filter(|it| it.is_string() || **it == true);
        Self {
            name: name.to_owned(),
            kind,
            description: field["description"].as_str().unwrap_or_default().replace('\n', " "),
            default: default.cloned(),
            choices: choices(if kind == Kind::List { &field["items"] } else { field }),
        }
    }
}

/// An enum's variants are listed under `enum`, or each on its own if they have comments.
fn choices(schema: &Value) -> Vec<String> {
    let plain = schema["enum"].as_array().into_iter().flatten();
    let described = schema["oneOf"].as_array().into_iter().flatten().map(|it| &it["const"]);
    plain.chain(described).filter_map(Value::as_str).map(str::to_owned).collect()
}
