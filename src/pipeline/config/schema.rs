//! The JSON schema of the file as users may write it, which is laxer than its types.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::section::{Key, Kind, Section};
use super::types::{SECTIONS, TOP};

/// The schema of a file that can also have the tables of `targets`, in the draft that editors know.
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

/// The keys of all tables together.
pub(crate) fn key_names(targets: &[Section]) -> HashSet<String> {
    let sections = [&TOP].into_iter().chain(SECTIONS).chain(targets);
    sections.flat_map(|section| (section.keys)()).map(|key| key.name).collect()
}

fn of_table(section: &Section) -> Value {
    let keys = (section.keys)().into_iter().map(|key| (key.name.clone(), of_key(section, key)));
    json!({
        "description": section.about,
        "type": "object",
        "properties": Map::from_iter(keys),
        "required": section.required,
        "additionalProperties": false,
    })
}

fn of_key(section: &Section, key: Key) -> Value {
    // With commas, one text can hold several choices.
    let one = match key.choices.is_empty() || section.with_commas.contains(&&*key.name) {
        true => json!({ "$ref": "#/definitions/text" }),
        false => json!({ "enum": key.choices }),
    };
    let mut schema = match key.kind {
        Kind::Switch | Kind::Boolean => json!({ "type": "boolean" }),
        _ if section.takes_list(&key) => one_or_more(&one),
        _ => json!({ "allOf": [one] }),
    };
    if let Some(default) = key.default {
        schema["default"] = default;
    }
    schema["description"] = json!(key.description);
    schema
}

fn one_or_more(one: &Value) -> Value {
    json!({ "anyOf": [one, { "type": "array", "items": one }] })
}
