//! Runs the user's own `helm`, and `kustomize` or `kubectl`.

use std::io::ErrorKind;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use kbake_common::reject;

/// A program that renders manifests.
#[derive(Clone, Copy)]
pub(crate) enum Program {
    Helm,
    Kustomize,
}

impl Program {
    /// The version of the program that is installed, or an error that says how to get one.
    pub(crate) fn version(self) -> Result<String> {
        let printed = self.run(|name, command| match name {
            "helm" => command.args(["version", "--short"]),
            "kubectl" => command.args(["version", "--client"]),
            _ => command.arg("version"),
        });
        Ok(printed?.lines().join(", "))
    }

    /// Runs the program and returns its standard output. `prepare` gets its name, and adds the arguments.
    pub(super) fn run(
        self,
        prepare: impl for<'c> Fn(&str, &'c mut Command) -> &'c mut Command,
    ) -> Result<String> {
        let (names, need, remedy): (&[&str], _, _) = match self {
            Self::Helm => (
                &["helm"],
                "a chart needs `helm`",
                "install Helm 3 or 4, as https://helm.sh describes",
            ),
            Self::Kustomize => (
                &["kustomize", "kubectl"],
                "a kustomization needs `kustomize` or `kubectl`",
                "install either; Debian has kubectl",
            ),
        };
        for name in names {
            let output = match prepare(name, Command::new(name).stdin(Stdio::null())).output() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                output => output.with_context(|| format!("cannot run {name}"))?,
            };
            if !output.status.success() {
                let said = String::from_utf8_lossy(&output.stderr);
                // Helm's advice to use --debug is about a flag of its own.
                let lines =
                    said.lines().filter(|line| !line.is_empty() && !line.contains("--debug"));
                bail!("{name} failed: {}", Vec::from_iter(lines).join("\n"));
            }
            return String::from_utf8(output.stdout)
                .with_context(|| format!("{name} printed something that is not UTF-8"));
        }
        reject!("{need}, which is not on the PATH"; "{remedy}")
    }
}
