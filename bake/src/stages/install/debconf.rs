//! The user's answers to packages' questions, in the format of `debconf-set-selections`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kbake_common::error::odd_space;
use kbake_common::reject;
use serde::Serialize;

use crate::data;
use crate::sandbox::{Entry, Root};
use crate::setting_names::DEBCONF;

const TYPES: [&str; 10] = [
    "boolean",
    "error",
    "multiselect",
    "note",
    "password",
    "seen",
    "select",
    "string",
    "text",
    "title",
];

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Answer {
    /// The package that asks.
    pub(super) owner: String,
    /// The whole line, with one space between its fields.
    pub(crate) line: String,
}

pub(crate) fn read(files: &[PathBuf]) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    for file in files {
        let parsed = parse(&data::read_text(file)?);
        answers.extend(parsed.with_context(|| format!("cannot read {}", file.display()))?);
    }
    Ok(answers)
}

/// No error quotes a line, which may hold a password.
fn parse(text: &str) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    let mut lines = (1..).zip(text.lines());
    while let Some((number, first)) = lines.next() {
        let mut line = first.trim().to_owned();
        while let Some(start) = line.strip_suffix('\\') {
            line = format!("{start} {}", lines.next().unwrap_or_default().1.trim());
        }
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let mut value = &*line;
        let [owner, question, kind] = [(); 3].map(|()| {
            let (word, rest) = value.split_once([' ', '\t']).unwrap_or((value, ""));
            value = rest.trim_start();
            word.to_owned()
        });
        let kind = kind.to_lowercase();
        if !TYPES.contains(&&*kind) {
            let usual = format!(
                "write PACKAGE QUESTION TYPE VALUE, where TYPE is one of {}",
                TYPES.join(", ")
            );
            let offset = text.split_inclusive('\n').take(number - 1).map(str::len).sum();
            reject!("its line {number} is not an answer"; "{}", odd_space(text, offset).unwrap_or(usual));
        }
        let is_boolean = ["boolean", "seen"].contains(&&*kind);
        let value = if is_boolean { value.to_lowercase() } else { value.to_owned() };
        // debconf would store any other word, and every package would take it for `false`.
        if is_boolean && !["true", "false", ""].contains(&&*value) {
            reject!("the value in its line {number} is no boolean"; "write `true` or `false`");
        }
        answers.push(Answer { line: format!("{owner} {question} {kind} {value}"), owner });
    }
    Ok(answers)
}

/// Stores `answers` in the debconf database of `root`.
pub(super) async fn preseed(root: &Root, answers: &[&Answer]) -> Result<()> {
    const FILE: &str = "/run/kbake/debconf";
    if answers.is_empty() {
        return Ok(());
    }
    let text = String::from_iter(answers.iter().map(|answer| format!("{}\n", answer.line)));
    root.place(vec![Entry::file(FILE, text)]).await?;
    let stored = root.run(&["debconf-set-selections", FILE]).await;
    stored.with_context(|| format!("cannot store the answers of {DEBCONF}"))
}

#[cfg(test)]
mod tests {
    use kbake_common::error::Report;

    use super::*;

    #[test]
    fn answers_are_read_however_they_are_spaced() {
        let text =
            "# A note\n\n a\ta/eula  Boolean  True \nb b/list multiselect x,\\\n  y\nc c/d string";
        let lines = Vec::from_iter(parse(text).unwrap().into_iter().map(|answer| answer.line));
        assert_eq!(lines, ["a a/eula boolean true", "b b/list multiselect x, y", "c c/d string "]);
    }

    #[test]
    fn a_wrong_line_is_named_and_not_quoted() {
        for (text, phrase) in [
            ("\na/key password hunter2", "line 2 is not an answer"),
            ("a a/eula boolean hunter2", "line 1 is no boolean"),
            ("a\u{a0}a/key password hunter2", "no-break"),
        ] {
            let report = format!("{:?}", Report::from(&parse(text).unwrap_err()));
            assert!(report.contains(phrase) && !report.contains("hunter2"), "{report}");
        }
    }
}
