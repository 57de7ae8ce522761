//! One file of containerd's settings.

use std::fmt::Display;

use anyhow::{Context, Result};
use kbake_common::error::{Advise, odd_space, position};
use toml::{Table, Value};

use crate::data;

pub(in crate::stages::node) const CONFIG: &str = "/etc/containerd/config.toml";
/// Version 2 of the format has all of Kubernetes' settings in this table.
const OLD_PLUGIN: &str = "io.containerd.grpc.v1.cri";
/// Version 3 has moved Kubernetes' settings to these tables, except those of the streaming server.
const NEW_PLUGINS: [&str; 2] = ["io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime"];

pub(super) struct Settings {
    /// The file's text without any byte order mark, which containerd would refuse.
    pub(super) text: String,
    pub(super) table: Table,
}

impl Settings {
    pub(super) fn parse(bytes: &[u8], name: impl Display) -> Result<Self> {
        let text = data::to_text(bytes, &name)?;
        // toml's own rendering quotes the line, which may hold a password.
        let table = text.parse().or_else(|error: toml::de::Error| {
            let offset = error.span().unwrap_or_default().start;
            let example =
                "containerd's settings are TOML; `containerd config default` prints an example";
            Err(anyhow::anyhow!("{}", error.message().trim()))
                .context(format!("cannot read {name}:{}", position(&text, offset)))
                .hint(odd_space(&text, offset).unwrap_or_else(|| example.to_owned()))
                .invalid()
        })?;
        Ok(Self { text, table })
    }

    /// The version of the format that the file declares.
    pub(super) fn version(&self) -> i64 {
        self.table.get("version").and_then(Value::as_integer).unwrap_or(1)
    }

    /// Whether it has settings for Kubernetes where only version 2 looks for them.
    pub(super) fn has_old_tables(&self) -> bool {
        let has_stayed = |key: &String| key.contains("stream") || key == "disable_tcp_service";
        self.plugin(OLD_PLUGIN).is_some_and(|plugin| !plugin.keys().all(has_stayed))
    }

    /// Whether it has settings in the tables that only version 3 and later read.
    pub(super) fn has_new_tables(&self) -> bool {
        NEW_PLUGINS.iter().any(|name| self.plugin(name).is_some())
    }

    /// Whether it sets up containerd's sockets in the tables that version 4 has moved to plugins.
    pub(super) fn has_old_server_settings(&self) -> bool {
        let has_debug_socket =
            self.table.get("debug").is_some_and(|it| it.get("address").is_some());
        has_debug_socket
            || ["grpc", "metrics", "ttrpc"].iter().any(|&name| self.table.contains_key(name))
    }

    fn plugin(&self, name: &str) -> Option<&Table> {
        self.table.get("plugins")?.get(name)?.as_table()
    }

    /// The full key of every value, as the names of its tables followed by its own.
    pub(super) fn keys(&self) -> Vec<Vec<String>> {
        keys_of(&self.table)
    }
}

fn keys_of(table: &Table) -> Vec<Vec<String>> {
    let mut keys = Vec::new();
    for (name, value) in table {
        let below = value.as_table().map_or_else(|| vec![Vec::new()], keys_of);
        keys.extend(below.into_iter().map(|rest| [vec![name.clone()], rest].concat()));
    }
    keys
}

/// Merges `changes` into `base`, table by table. A list is replaced, not appended to.
pub(super) fn apply(base: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(Value::Table(base)), Value::Table(changes)) => apply(base, changes),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
