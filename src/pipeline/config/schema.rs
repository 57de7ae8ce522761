//! The JSON schema of `kbake.toml`, which editors use to complete and check the file.

use std::collections::HashSet;

use clap::builder::PossibleValue;
use serde_json::{Map, Value, json};

use super::section::{Key, Kind, Section};
use super::types::{SECTIONS, TOP};

/// The schema, with the clouds' tables in `targets`. It is draft 7, which most editors support.
pub(crate) fn schema(targets: &[Section]) -> Value {
    let mut schema = of_table(&TOP);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("kbake.toml");
    schema["required"] = json!(["upload"]);
    schema["definitions"] = json!({ "text": { "type": ["string", "integer"] } });
    schema["properties"]["format"] = json!({ "description": "The file's format", "const": 1 });
    for section in SECTIONS.iter().chain(targets).filter(|it| it.lacks_feature.is_none()) {
        let table = json!({ "$ref": format!("#/definitions/{}", section.name) });
        schema["properties"][section.name] =
            if section.repeats { one_or_more(&table) } else { table };
        schema["definitions"][section.name] = of_table(section);
    }
    schema
}

/// The names of the keys of all tables.
pub(crate) fn key_names(targets: &[Section]) -> HashSet<String> {
    let sections = [&TOP].into_iter().chain(SECTIONS).chain(targets);
    sections.flat_map(|section| section.keys()).map(|key| key.name).collect()
}

fn of_table(section: &Section) -> Value {
    let keys = section.keys();
    let is_required =
        |key: &&Key| key.flag.is_required_set() || section.required.contains(&&*key.name);
    json!({
        "description": section.about,
        "type": "object",
        "properties": Map::from_iter(keys.iter().map(|key| (key.name.clone(), of_key(section, key)))),
        "required": Vec::from_iter(keys.iter().filter(is_required).map(|key| &key.name)),
        "additionalProperties": false,
    })
}

fn of_key(section: &Section, key: &Key) -> Value {
    let choices = key.flag.get_possible_values();
    // An `enum` would refuse "raw,qcow2", where one string holds several choices.
    let one = if choices.is_empty() || key.flag.get_value_delimiter().is_some() {
        json!({ "$ref": "#/definitions/text" })
    } else {
        json!({ "enum": Vec::from_iter(choices.iter().map(PossibleValue::get_name)) })
    };
    let mut schema = match key.kind {
        Kind::Switch | Kind::Boolean => json!({ "type": "boolean" }),
        _ if section.takes_list(key) => one_or_more(&one),
        _ => json!({ "allOf": [one] }),
    };
    match (key.kind, key.flag.get_default_values()) {
        (Kind::Boolean, [default]) => schema["default"] = json!(default == "true"),
        (Kind::Text | Kind::List, [default]) => schema["default"] = json!(default.to_str()),
        _ => {}
    }
    schema["description"] = json!(key.flag.get_help().map(ToString::to_string));
    schema
}

fn one_or_more(one: &Value) -> Value {
    json!({ "anyOf": [one, { "type": "array", "items": one }] })
}
