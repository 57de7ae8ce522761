//! Merges the files of `/etc/containerd/conf.d` into `config.toml`.
//!
//! containerd's own `imports` will not do: on 1.7, an import replaces a plugin's whole table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::reject;

use super::settings::{CONFIG, Settings, apply};
use crate::sandbox::{Entry, Kind};

const FOLDER: &str = "/etc/containerd/conf.d";

/// The drop-ins among the overlays' entries, in the order of their names.
pub(in crate::stages::node) struct DropIns(BTreeMap<PathBuf, Settings>);

impl DropIns {
    pub(in crate::stages::node) fn read(
        entries: &[Entry],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut drop_ins = BTreeMap::new();
        for Entry { path, kind, .. } in entries {
            let is_toml = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
            let is_hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
            match kind {
                _ if path.parent() != Some(Path::new(FOLDER)) || is_hidden => {}
                Kind::Folder | Kind::PrivateFolder | Kind::Existing => {}
                Kind::File(content) if is_toml => {
                    let settings = Settings::parse(&content.bytes()?, path.display())?;
                    drop_ins.insert(path.clone(), settings);
                }
                Kind::File(_) | Kind::Link(_) => {
                    drop_ins.remove(path);
                    progress.warn(&format!(
                        "{} is not merged into containerd's settings, as only files called *.toml are",
                        path.display()
                    ));
                }
            }
        }
        Ok(Self(drop_ins))
    }

    /// The newest version of the format that has all the drop-ins' tables, if a later one has moved
    /// some. containerd migrates a `config.toml` of that version when it starts.
    pub(in crate::stages::node) fn version_limit(&self) -> Option<u8> {
        if self.0.values().any(Settings::has_old_tables) {
            return Some(2);
        }
        self.0.values().any(Settings::has_old_server_settings).then_some(3)
    }
}

/// Writes `drop_ins` into the `config.toml` that `entries` end up with.
pub(in crate::stages::node) fn merge(entries: &mut [Entry], drop_ins: &DropIns) -> Result<()> {
    let config =
        entries.iter().rfind(|it| it.path == Path::new(CONFIG) && it.kind != Kind::Existing);
    let mut config = match config.map(|entry| &entry.kind) {
        Some(Kind::File(content)) => Settings::parse(&content.bytes()?, CONFIG)?,
        _ if drop_ins.0.is_empty() => return Ok(()),
        _ => {
            reject!("{CONFIG} is not a regular file, so {FOLDER} cannot be merged into it"; "put the file itself into the overlay")
        }
    };
    for (path, drop_in) in &drop_ins.0 {
        check_version(&config, drop_in, path)?;
        let mut changes = drop_in.table.clone();
        changes.remove("version");
        apply(&mut config.table, changes);
        // Store the drop-in without a byte order mark too, as containerd 2.2 and later read it
        // directly.
        replace(entries, path, &drop_in.text);
    }
    if !drop_ins.0.is_empty() {
        stop_importing(&mut config.table);
        config.text = format!("# kbake has merged {FOLDER} into this file.\n{}", config.table);
        restrict_config_mode(entries, drop_ins);
    }
    replace(entries, Path::new(CONFIG), &config.text);
    Ok(())
}

/// Fails if the drop-in is for another version of the format, whose tables containerd would
/// silently ignore.
fn check_version(config: &Settings, drop_in: &Settings, path: &Path) -> Result<()> {
    let (path, version) = (path.display(), config.version());
    if version < 3 && drop_in.has_new_tables() {
        reject!(
            "{path} has tables of version 3 of containerd's settings, and {CONFIG} is in version {version}";
            "use plugins.\"io.containerd.grpc.v1.cri\", or containerd 2 with version 3 in every file"
        );
    }
    if version >= 3 && drop_in.has_old_tables() {
        reject!(
            "{path} has tables of version 2 of containerd's settings, and {CONFIG} is in version {version}";
            "use plugins.\"io.containerd.cri.v1.runtime\" and plugins.\"io.containerd.cri.v1.images\""
        );
    }
    Ok(())
}

/// Removes `conf.d` from `imports`. On containerd 1.7, importing it would replace the merged
/// tables.
fn stop_importing(config: &mut toml::Table) {
    let is_merged = |import: &str| Path::new(CONFIG).with_file_name(import).starts_with(FOLDER);
    if let Some(toml::Value::Array(imports)) = config.get_mut("imports") {
        imports.retain(|import| !import.as_str().is_some_and(is_merged));
    }
}

/// Makes `config.toml` no more readable than any of its drop-ins, which can hold a registry's
/// password.
fn restrict_config_mode(entries: &mut [Entry], drop_ins: &DropIns) {
    let is_config = |entry: &Entry| entry.path == Path::new(CONFIG);
    let is_source = |it: &Entry| it.path == Path::new(FOLDER) || drop_ins.0.contains_key(&it.path);
    let merged = entries.iter().filter(|entry| is_config(entry) || is_source(entry));
    let mode = merged.filter_map(|entry| entry.mode).fold(0o644, |all, mode| all & mode);
    for entry in entries.iter_mut().filter(|entry| is_config(entry)) {
        entry.mode = Some(mode);
    }
}

fn replace(entries: &mut [Entry], path: &Path, text: &str) {
    for entry in entries.iter_mut().filter(|it| it.path == path) {
        if let Kind::File(_) = entry.kind {
            entry.kind = Entry::file(path, text).kind;
        }
    }
}

#[cfg(test)]
mod tests {
    use kbake_common::progress::Silent;

    use super::*;

    const BASE: &str = r#"
        version = 2
        imports = ["conf.d/*.toml", "/run/more.toml"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "pause"
        containerd.runtimes.runc.options.SystemdCgroup = true
    "#;

    fn merged(base: &str, drop_ins: &[Entry]) -> Result<(toml::Table, Option<u32>)> {
        let mut entries = [&[Entry::file(CONFIG, base)], drop_ins].concat();
        let drop_ins = DropIns::read(&entries, &Silent)?;
        merge(&mut entries, &drop_ins)?;
        let Kind::File(content) = &entries[0].kind else { unreachable!() };
        Ok((Settings::parse(&content.bytes()?, CONFIG)?.table, entries[0].mode))
    }

    fn drop_in(name: &str, text: &str) -> Entry {
        Entry::file(format!("{FOLDER}/{name}"), text)
    }

    #[test]
    fn a_drop_in_changes_only_what_it_names_and_a_later_name_wins() {
        let runtimes = "plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes";
        let drop_ins = [
            drop_in("20-b.TOML", "\u{feff}oom_score = 2\r\n"),
            drop_in("10-a.toml", &format!("version = 1\noom_score = 1\n{runtimes}.kata.a = [1]")),
            drop_in("30-c.toml.orig", "oom_score = 3"),
        ];
        let expected = format!(
            "version = 2\noom_score = 2\nimports = ['/run/more.toml']\n{runtimes}.kata.a = [1]
            {runtimes}.runc.options.SystemdCgroup = true
            plugins.'io.containerd.grpc.v1.cri'.sandbox_image = 'pause'"
        );
        assert_eq!(merged(BASE, &drop_ins).unwrap(), (expected.parse().unwrap(), Some(0o644)));
    }

    #[test]
    fn the_result_is_as_secret_as_its_parts() {
        let secret = Entry { mode: Some(0o600), ..drop_in("a.toml", "a = 1") };
        assert_eq!(merged(BASE, &[secret]).unwrap().1, Some(0o600));
        let closed_folder = Entry { mode: Some(0o700), ..Entry::new(FOLDER, Kind::Existing) };
        let entries = [drop_in("a.toml", "a = 1"), closed_folder];
        assert_eq!(merged(BASE, &entries).unwrap().1, Some(0o600));
    }

    #[test]
    fn a_drop_in_holds_the_format_at_the_last_version_that_reads_it() {
        for (text, limit) in [
            ("plugins.'io.containerd.grpc.v1.cri'.sandbox_image = 'a'", Some(2)),
            ("metrics.address = '127.0.0.1:1338'", Some(3)),
            ("debug.address = '/run/debug.sock'", Some(3)),
            ("debug.level = 'warn'", None),
            ("plugins.'io.containerd.server.v1.metrics'.address = '127.0.0.1:1338'", None),
        ] {
            let drop_ins = DropIns::read(&[drop_in("a.toml", text)], &Silent).unwrap();
            assert_eq!(drop_ins.version_limit(), limit, "{text}");
        }
    }

    #[test]
    fn tables_of_another_version_are_refused() {
        let table = |plugin, key| [drop_in("a.toml", &format!("plugins.'{plugin}'.{key} = 1"))];
        let (old, new) = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime");
        assert!(merged(BASE, &table(new, "a")).is_err());
        assert!(merged("version = 3", &table(old, "sandbox_image")).is_err());
        assert!(merged("version = 3", &table(old, "stream_server_port")).is_ok());
    }
}
