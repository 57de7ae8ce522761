//! Delivers the edited manifests: to standard output, to files, or as a report.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::reject;
use kbake_manifests::{Edited, Findings, FoundImage, TextFile};
use serde::Serialize;
use similar::TextDiff;

use crate::commands::Outcome;
use crate::operations::addons::{Input, Loaded, OutputFile, Usage, refuse_same_output, write_all};
use crate::printer::Printer;

#[derive(clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Result (standard output by default)")]
pub(super) struct OutputOptions {
    /// Write the manifests into this folder, under their relative paths
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Replace the files that change
    #[arg(short, long)]
    in_place: bool,
    /// Print what would change, as a unified diff
    #[arg(long)]
    diff: bool,
    /// Name the files that would change, and exit 1 if there are any
    #[arg(long)]
    check: bool,
    /// Print the images that the result would use
    #[arg(long)]
    pub(super) list_images: bool,
}

/// The result under `--json`.
#[derive(Serialize)]
struct Summary<'a> {
    files: Vec<File<'a>>,
    #[serde(flatten)]
    findings: &'a Findings,
}

#[derive(Serialize)]
struct File<'a> {
    name: &'a str,
    changed: bool,
    /// The manifest or its diff, if that is what would have been printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Cow<'a, str>>,
}

impl OutputOptions {
    pub(super) fn folder(&self) -> Option<&Path> {
        self.output.as_deref()
    }

    pub(super) fn usage(&self) -> Usage {
        if self.list_images {
            Usage::ListImages
        } else if self.in_place {
            Usage::EditFiles
        } else if self.diff || self.check {
            Usage::Review
        } else {
            Usage::Apply
        }
    }

    /// Whether the run describes the edits, and delivers no manifest.
    pub(super) fn is_report(&self) -> bool {
        self.diff || self.check || self.list_images
    }

    /// Whether the manifests go to standard output.
    pub(super) fn streams(&self) -> bool {
        self.output.is_none() && !self.in_place && !self.is_report()
    }

    /// Refuses a run that would lose a template or a manifest.
    pub(super) fn refuse_losses(&self, inputs: &[Input]) -> Result<()> {
        for input in inputs {
            let name = &input.name;
            if self.in_place && input.path.is_none() {
                reject!("--in-place has no file to replace for {name}"; "name files or folders, or use --output");
            }
            if self.in_place && input.rendered {
                reject!("--in-place would replace the template {name} with its result"; "use --output, or --template none if it is no template");
            }
        }
        if !self.list_images {
            // In a stream, `a/x.yaml` and `b/x.yaml` are two manifests, but `x.yaml` and `x.yaml.in` one.
            refuse_same_output(inputs, |input| match (&self.output, &input.path) {
                (None, Some(path)) => {
                    path.with_file_name(input.output.file_name().unwrap_or_default())
                }
                _ => input.output.clone(),
            })?;
        }
        let Some(folder) = &self.output else { return Ok(()) };
        let sources: HashMap<_, _> =
            inputs.iter().filter_map(|input| Some((input.canonical_path()?, input))).collect();
        for input in inputs {
            let target = folder.join(&input.output).canonicalize().ok();
            let replaced = target.and_then(|target| sources.get(&target));
            if let Some(replaced) =
                replaced.filter(|replaced| replaced.rendered || replaced.name != input.name)
            {
                reject!("--output would replace the input {}", replaced.name; "name another folder");
            }
        }
        Ok(())
    }

    /// With `--in-place`, replaces the inputs that have changed.
    pub(super) async fn replace_inputs(&self, loaded: &Loaded, edited: &Edited) -> Result<()> {
        let results = loaded.inputs.iter().zip(&loaded.sources).zip(&edited.manifests);
        let changed = results.filter(|((_, old), new)| self.in_place && old.text() != new.text());
        let files = changed.filter_map(|((input, old), new)| {
            Some(OutputFile::replacing(input.path.clone()?, new, old))
        });
        write_all(files.collect()).await
    }

    /// Prints the manifests, the report or a summary, whichever the options ask for.
    pub(super) fn print(
        &self,
        loaded: &Loaded,
        edited: &Edited,
        json: bool,
        printer: &Printer,
    ) -> Result<Outcome> {
        let results = loaded.inputs.iter().zip(&loaded.sources).zip(&edited.manifests);
        let files = results.map(|((input, old), new)| File {
            name: &input.name,
            changed: old.text() != new.text(),
            text: match (self.diff, self.streams()) {
                (true, _) => Some(diff(&input.name, old, new).into()),
                (_, streams) => streams.then(|| new.text().into()),
            },
        });
        let summary = Summary { files: files.collect(), findings: &edited.findings };
        let changed: Vec<_> =
            summary.files.iter().filter(|file| file.changed).map(|file| file.name).collect();

        if self.output.is_some() || self.in_place {
            let (moved, all) = (edited.findings.moved, loaded.inputs.len());
            printer.info(&format!(
                "Files edited: {} of {all}. Image references moved: {moved}.",
                changed.len()
            ));
        }

        let parts: Vec<_> = if self.list_images {
            let names: BTreeSet<_> =
                edited.findings.images.iter().map(FoundImage::after_edit).collect();
            names.into_iter().flat_map(|name| [name.into(), "\n".into()]).collect()
        } else if self.check {
            changed.iter().flat_map(|&name| [name.into(), "\n".into()]).collect()
        } else if self.streams() {
            stream(&edited.manifests)
        } else {
            summary.files.iter().filter_map(|file| file.text.as_deref()).map(Cow::from).collect()
        };
        if json {
            printer.result(&summary, "")?;
        } else {
            // Written part by part, to avoid a copy of all the manifests in memory.
            parts
                .iter()
                .filter(|part| !part.is_empty())
                .try_for_each(|part| printer.write(part.as_bytes()))?;
        }
        Ok(if self.check && !changed.is_empty() { Outcome::Failure } else { Outcome::Success })
    }
}

fn diff(name: &str, old: &TextFile, new: &TextFile) -> String {
    if old.text() == new.text() {
        return String::new();
    }
    TextDiff::from_lines(&*old.as_utf8(), &*new.as_utf8())
        .unified_diff()
        .header(name, name)
        .to_string()
}

/// Joins manifests into one stream of YAML documents, in UTF-8.
fn stream(manifests: &[TextFile]) -> Vec<Cow<'_, str>> {
    if let [only] = manifests {
        return vec![only.as_utf8()];
    }
    let mut parts: Vec<&str> = Vec::new();
    for text in manifests
        .iter()
        .flat_map(TextFile::split_json_stream)
        .filter(|text| !text.trim().is_empty())
    {
        let line_break =
            if parts.last().is_some_and(|last| !last.ends_with('\n')) { "\n" } else { "" };
        let first =
            text.lines().map(str::trim_end).find(|line| !line.is_empty() && !line.starts_with('#'));
        let marker = match first.unwrap_or_default() {
            line if line == "---" || line.starts_with("--- ") => "",
            line if line.starts_with('%') && !parts.is_empty() => "...\n",
            // kubectl reads a stream that starts with a brace as JSON to its end.
            line if line.trim_start().starts_with('{') || !parts.is_empty() => "---\n",
            _ => "",
        };
        parts.extend([line_break, marker, text]);
    }
    parts.into_iter().map(Cow::from).collect()
}
