//! Describes each kind of table in `kbake.toml`. A table's keys are the flags of a clap type.

use std::any::TypeId;

use clap::{Arg, ArgAction, Command};

/// Flags that are never keys. They are a choice for one run, and every run reads the file.
const FLAGS_ONLY: [&str; 2] = ["dry-run", "rollback"];

/// A kind of table, such as `[[image]]`.
#[derive(Clone, Copy)]
pub(crate) struct Section {
    /// The table's name, which is empty for the top level of the file.
    pub(crate) name: &'static str,
    /// The table's description in the schema.
    pub(crate) about: &'static str,
    /// Builds the parser whose flags are the table's keys.
    pub(crate) parser: fn() -> Command,
    /// Whether the file can have several of these tables, each written `[[name]]`.
    pub(crate) repeats: bool,
    /// Keys whose flag takes one value, but which take a list here and make a job of each value.
    pub(crate) matrix: &'static [&'static str],
    /// Keys that the table requires although their flags are optional.
    pub(crate) required: &'static [&'static str],
    /// The cargo feature that the table needs, if this kbake was built without it.
    pub(crate) lacks_feature: Option<&'static str>,
}

impl Section {
    /// A table that can appear once, and whose keys are the flags of `T`.
    pub(crate) const fn of<T: clap::Args>(name: &'static str, about: &'static str) -> Self {
        Self {
            name,
            about,
            parser: parser_of::<T>,
            repeats: false,
            matrix: &[],
            required: &[],
            lacks_feature: None,
        }
    }

    /// How messages refer to the table.
    pub(crate) fn title(&self) -> String {
        match (self.name, self.repeats) {
            ("", _) => "the top of the file".to_owned(),
            (name, true) => format!("[[{name}]]"),
            (name, false) => format!("[{name}]"),
        }
    }

    /// The table's keys, sorted by name.
    pub(super) fn keys(&self) -> Vec<Key> {
        let parser = (self.parser)();
        let mut keys: Vec<Key> = parser.get_arguments().filter_map(Key::of_flag).collect();
        keys.sort_by(|a, b| a.name.cmp(&b.name));
        keys
    }

    pub(super) fn takes_list(&self, key: &Key) -> bool {
        key.kind == Kind::List || self.matrix.contains(&&*key.name)
    }
}

fn parser_of<T: clap::Args>() -> Command {
    let empty = Command::new("kbake.toml").no_binary_name(true).disable_help_flag(true);
    let mut parser = T::augment_args(empty);
    parser.build();
    parser
}

/// One key of a table, and the flag that it stands for.
pub(super) struct Key {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) flag: Arg,
}

/// The form of value that a key takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A flag without a value. The key is `true` to pass the flag, and `false` to leave it out.
    Switch,
    /// A flag whose value is `true` or `false`.
    Boolean,
    /// A flag with one value.
    Text,
    /// A flag that can be repeated.
    List,
}

impl Key {
    fn of_flag(flag: &Arg) -> Option<Self> {
        let name = flag.get_long().filter(|name| !FLAGS_ONLY.contains(name))?;
        let kind = match flag.get_action() {
            ArgAction::SetTrue => Kind::Switch,
            ArgAction::Append => Kind::List,
            _ if flag.get_value_parser().type_id() == TypeId::of::<bool>() => Kind::Boolean,
            _ => Kind::Text,
        };
        Some(Self { name: name.to_owned(), kind, flag: flag.clone() })
    }
}
