//! Reports the references that did not move, and fails a run that would leave an image behind.

use anyhow::Result;
use kbake_common::fail;
use kbake_common::progress::Progress;
use kbake_common::setting::Setting;
use kbake_manifests::{Findings, Incomplete, LeftAlone, Severity};

use crate::options::addons::CheckOptions;
use crate::printer::{Printer, count, quoted};

const ALLOW: Setting = Setting::new("allow");
const IMAGE: Setting = Setting::new("image");
const STRICT: Setting = Setting::new("strict");

impl CheckOptions {
    /// Prints each reference that was left alone, and fails if one is an image that should have moved.
    pub(crate) fn check_left_alone(&self, findings: &Findings, printer: &Printer) -> Result<()> {
        let problems = self.report_left_alone(findings, printer);
        let errors: Vec<_> =
            problems.iter().filter(|left| left.severity == Severity::Error).collect();
        if let Some(first) = errors.first() {
            fail!("{} would stay in the old registry, starting with {} at {}:{}", count(errors.len(), "image"), first.text, first.file, first.line;
                "do as each warning says, or accept that one stays with {ALLOW} {}", quoted(&first.text));
        }
        if let Some(first) = problems.first().filter(|_| self.strict) {
            fail!("{STRICT} allows no warning, and there is one for {}", count(problems.len(), "reference");
                "change each so that it moves, or accept that one stays with {ALLOW} {}", quoted(&first.text));
        }
        Ok(())
    }

    /// Prints each reference that was left alone, and returns those that got a warning.
    pub(super) fn report_left_alone<'f>(
        &self,
        findings: &'f Findings,
        printer: &Printer,
    ) -> Vec<&'f LeftAlone> {
        let mut problems = Vec::new();
        for left in &findings.left_alone {
            let message =
                format!("{}:{}: left {} alone: {}", left.file, left.line, left.text, left.reason);
            if left.severity == Severity::Note || self.allow.contains(&left.text) {
                printer.info(&message);
            } else {
                printer.warn(&message);
                problems.push(left);
            }
        }
        problems
    }

    /// Fails if the manifests use images that they do not spell out, so that a list would lack them.
    pub(crate) fn check_complete<'f>(
        &self,
        incomplete: impl IntoIterator<Item = &'f Incomplete>,
        printer: &Printer,
    ) -> Result<()> {
        let unlisted: Vec<_> =
            incomplete.into_iter().filter(|entry| !self.allow.contains(&entry.text)).collect();
        unlisted.iter().for_each(|entry| printer.warn(&entry.to_string()));
        if let Some(first) = unlisted.first() {
            fail!("kbake cannot tell which images {} would pull", count(unlisted.len(), "reference");
                "write the tag into the manifest, name each image to mirror with {IMAGE}, or go without them with {ALLOW} {}", quoted(&first.text));
        }
        Ok(())
    }
}
