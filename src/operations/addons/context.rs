//! What rendering a chart or a kustomization needs to know beyond the user's options.

use std::collections::BTreeMap;

use anyhow::Result;
use derive_more::Display;
use kbake_common::digest::Digest;
use kbake_common::progress::Progress;
use kbake_common::setting::Setting;
use kbake_common::{privacy, reject};
use kbake_manifests::chart::Rendering;
use kbake_release::Access;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::options::charts::ChartOptions;
use crate::printer::Printer;

pub(super) const VALUES: Setting = Setting::new("values");

/// The permissions of manifests that hold a secret which is in none of the user's manifests.
const PRIVATE: u32 = 0o700;

/// Pins by the chart's location and the version that was asked for.
pub(crate) type ChartPins = BTreeMap<String, ChartPin>;

/// Exactly which chart was rendered. `release.lock` stores this.
#[derive(Clone, PartialEq, Serialize, Deserialize, Display)]
#[display("{version} ({:.19})", digest.to_string())]
pub(crate) struct ChartPin {
    pub(crate) version: String,
    /// The digest of its `.tgz`, or of the files in its folder.
    pub(crate) digest: Digest,
}

/// What the manifests are read for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    /// To be applied with kubectl.
    Apply,
    /// To be installed with Helm, so that a chart stays a chart.
    Install,
    /// To change the user's own files, so that a kustomization stays one.
    EditFiles,
    /// To show what would change: in a kustomization's files, and in what a chart renders.
    Review,
    /// Only to find their images.
    ListImages,
}

impl Usage {
    /// Whether a kustomization is taken as the files that it consists of.
    pub(super) fn keeps_files(self) -> bool {
        matches!(self, Self::EditFiles | Self::Review)
    }
}

pub(crate) struct RenderContext {
    pub(crate) printer: Printer,
    /// The version of Kubernetes that charts are told, unless the options name another.
    pub(crate) kubernetes: Option<String>,
    pub(crate) access: Access,
    /// In a release, the charts that its lock pins. Its manifests are published, and must hold no generated secret.
    pub(crate) release_pins: Option<ChartPins>,
    rendered: Mutex<ChartPins>,
}

impl RenderContext {
    pub(crate) fn new(kubernetes: Option<String>, access: Access, printer: &Printer) -> Self {
        Self {
            printer: printer.clone(),
            kubernetes,
            access,
            release_pins: None,
            rendered: Mutex::default(),
        }
    }

    /// The version of Kubernetes that charts are told under `options`.
    pub(super) fn kubernetes_for<'a>(&'a self, options: &'a ChartOptions) -> Option<&'a String> {
        options.kube_version.as_ref().or(self.kubernetes.as_ref())
    }

    /// The charts that have been rendered.
    pub(crate) fn charts(&self) -> ChartPins {
        self.rendered.lock().clone()
    }

    pub(super) fn add_chart(&self, key: String, pin: ChartPin) {
        self.rendered.lock().insert(key, pin);
    }

    /// Refuses an option for charts if no chart has been rendered, since it would be ignored.
    pub(crate) fn check_used(&self, options: &ChartOptions) -> Result<()> {
        options.any_given().map_or(Ok(()), |option| self.require_chart(option))
    }

    /// Refuses the setting called `option` if no chart has been rendered.
    pub(super) fn require_chart(&self, option: &'static str) -> Result<()> {
        if self.charts().is_empty() {
            reject!("{} is for a chart, and no input is one", Setting::new(option); "leave it out");
        }
        Ok(())
    }

    /// Compares two renderings of the input `name`, and returns the permissions that its manifests may have.
    pub(super) fn check_stable(
        &self,
        name: &str,
        rendering: &mut Rendering,
        again: &str,
    ) -> Result<u32> {
        let (tests, others) = rendering.compare(again);
        if !tests.is_empty() {
            self.printer.info(&format!(
                "Left out the tests of {name} that differ each time: {}",
                tests.join(", ")
            ));
        }
        if others.is_empty() {
            return Ok(privacy::PUBLIC);
        }
        let problem = format!("{name} renders differently each time, in {}", others.join(", "));
        self.refuse_or_warn(&problem, "it probably makes a password or a certificate")
    }

    /// Stops a release whose manifests would hold a secret. Any other run warns, and gets the
    /// permissions that those manifests may have.
    pub(super) fn refuse_or_warn(&self, problem: &str, danger: &str) -> Result<u32> {
        if self.release_pins.is_some() {
            reject!("{problem}; {danger}, which a release does not publish";
                "have it use a Secret that is in the cluster already, for a chart through {VALUES}");
        }
        self.printer.warn(&format!("{problem}; {danger}, so keep the result private"));
        Ok(PRIVATE)
    }
}
