//! `kbake distros`: the built-in recipes.

use anyhow::Result;
use kbake_bake::Distro;

use super::Outcome;
use crate::printer::{Printer, table};

/// List the built-in distros, with their support status
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kbake distros --json")]
pub(crate) struct Args {}

pub(super) fn run(printer: &Printer) -> Result<Outcome> {
    let distros = kbake_bake::distros();
    let row = |distro: &Distro| {
        let fixes = if distro.supported { "until" } else { "ended" };
        [
            distro.name.clone(),
            distro.description.clone(),
            format!("{fixes} {}", distro.security_fixes_until),
            distro.kubernetes.clone(),
            distro.tested.clone(),
        ]
    };
    let header = ["DISTRO", "RELEASE", "SECURITY FIXES", "KUBERNETES", "TESTED"];
    printer.result(&distros, table(header, distros.iter().map(row)))?;
    Ok(Outcome::Success)
}
