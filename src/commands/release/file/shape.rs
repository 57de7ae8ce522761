//! The tables that `kbake.toml` can have, and their JSON schema.

use clap::{Arg, ArgAction, Args, Command};
use serde_json::{Map, Value, json};

#[cfg(feature = "aws")]
use super::keys::AmiKeys;
use super::keys::{AddonKeys, HyperkubeKeys, ImageKeys, TopKeys, UploadKeys};
use super::table::flags;
use crate::commands::verify::TrialOptions;

/// A kind of table. Its keys are the flags that `add_flags` declares.
pub(super) struct Shape {
    pub(super) name: &'static str,
    about: &'static str,
    add_flags: fn(Command) -> Command,
    pub(super) repeats: bool,
    /// Flags of one value that take a list here, which makes a job of each value.
    pub(super) matrix: &'static [&'static str],
}

pub(super) static TOP: Shape = Shape::of::<TopKeys>("", "What `kbake release` makes");

pub(super) static SECTIONS: &[Shape] = &[
    Shape {
        repeats: true,
        matrix: &["distro", "kubernetes"],
        ..Shape::of::<ImageKeys>("image", "Node images: one for each distro and version")
    },
    Shape::of::<TrialOptions>("verify", "How the images are verified"),
    Shape {
        repeats: true,
        matrix: &["region"],
        ..Shape::of::<AddonKeys>("addons", "Addon manifests and their images, for each region")
    },
    Shape::of::<HyperkubeKeys>("hyperkube", "The hyperkube container image"),
    Shape::of::<UploadKeys>("upload", "Where the release goes"),
    #[cfg(feature = "aws")]
    Shape {
        // Going back is for one run to ask, and not for a file that every run reads.
        add_flags: |it| AmiKeys::augment_args(it).mut_arg("rollback", |it| it.hide(true)),
        ..Shape::of::<AmiKeys>("ami", "An AMI of each image")
    },
];

/// What a key's value looks like.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// `true` for a flag that takes no value.
    Switch,
    /// `true` or `false` as a flag's value.
    Boolean,
    Text,
    /// Text, or a list of it.
    List,
}

impl Shape {
    const fn of<T: Args>(name: &'static str, about: &'static str) -> Self {
        Self { name, about, add_flags: T::augment_args, repeats: false, matrix: &[] }
    }

    pub(super) fn command(&self) -> Command {
        (self.add_flags)(Command::new(self.name)).no_binary_name(true).disable_help_flag(true)
    }

    /// What messages call it.
    pub(super) fn title(&self) -> String {
        match (self.name, self.repeats) {
            ("", _) => "the top of the file".to_owned(),
            (name, true) => format!("[[{name}]]"),
            (name, false) => format!("[{name}]"),
        }
    }

    pub(super) fn kind(&self, flag: &Arg) -> Kind {
        match flag.get_action() {
            ArgAction::SetTrue => Kind::Switch,
            ArgAction::Append => Kind::List,
            _ if flag.get_long().is_some_and(|long| self.matrix.contains(&long)) => Kind::List,
            _ if flag.get_value_parser().type_id() == std::any::TypeId::of::<bool>() => {
                Kind::Boolean
            }
            _ => Kind::Text,
        }
    }

    fn schema(&self) -> Value {
        let command = self.command();
        let keys = flags(&command).map(|(name, flag)| (name.to_owned(), self.key_schema(flag)));
        let required = flags(&command).filter(|(_, flag)| flag.is_required_set());
        json!({
            "description": self.about,
            "type": "object",
            "properties": Map::from_iter(keys),
            "required": Vec::from_iter(required.map(|(name, _)| name)),
            "additionalProperties": false,
        })
    }

    fn key_schema(&self, flag: &Arg) -> Value {
        let choices = flag.get_possible_values();
        // With a delimiter, one text can hold several choices.
        let one = match choices.is_empty() || flag.get_value_delimiter().is_some() {
            true => json!({ "$ref": "#/definitions/text" }),
            false => json!({ "enum": Vec::from_iter(choices.iter().map(|it| it.get_name())) }),
        };
        let default = flag.get_default_values().first().map(|it| it.to_string_lossy());
        let kind = self.kind(flag);
        let mut schema = match kind {
            Kind::Switch | Kind::Boolean => json!({ "type": "boolean" }),
            Kind::Text => json!({ "allOf": [one] }),
            Kind::List => one_or_more(&one),
        };
        if let Some(default) = default {
            schema["default"] =
                if kind == Kind::Boolean { json!(default == "true") } else { json!(default) };
        }
        schema["description"] = json!(flag.get_help().map(ToString::to_string).unwrap_or_default());
        schema
    }
}

fn one_or_more(one: &Value) -> Value {
    json!({ "anyOf": [one, { "type": "array", "items": one }] })
}

/// The schema of the whole file, in the draft that editors' TOML plug-ins know.
pub(in crate::commands::release) fn schema() -> Value {
    let mut schema = TOP.schema();
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("kbake.toml");
    schema["required"] = json!(["upload"]);
    schema["definitions"] = json!({ "text": { "type": ["string", "integer"] } });
    schema["properties"]["format"] = json!({ "description": "The file's format", "const": 1 });
    for shape in SECTIONS {
        let table = json!({ "$ref": format!("#/definitions/{}", shape.name) });
        schema["properties"][shape.name] = if shape.repeats { one_or_more(&table) } else { table };
        schema["definitions"][shape.name] = shape.schema();
    }
    schema
}
