//! Renders a release's charts as its lock pins them.

use anyhow::Result;
use kbake_common::reject;

use super::pinning::Pinning;
use crate::operations::addons::{ChartPins, RenderContext};
use crate::pipeline::context::Context;
use crate::pipeline::lock::{self, UPDATE_HINT};

/// The context in which a job renders charts for this `version` of Kubernetes.
pub(super) fn render_context(context: &Context, version: &str, pins: ChartPins) -> RenderContext {
    let access = context.config.top.access.access(false);
    let mut rendering = RenderContext::new(Some(version.to_owned()), access, &context.printer);
    rendering.release_pins = Some(pins);
    rendering
}

impl Pinning<'_> {
    /// Like [`render_context`]. A chart that another job has just pinned gets the same version here.
    pub(super) fn render_context(&self, version: &str) -> RenderContext {
        let pins = self.old.charts.clone().into_iter().chain(self.new.charts.clone());
        render_context(self.context, version, pins.collect())
    }

    /// Pins the charts that were rendered in `context`, or compares them with the lock that is followed.
    pub(super) fn pin_charts(&mut self, context: &RenderContext) -> Result<()> {
        for (name, pin) in context.charts() {
            if self.update.is_none() && self.old.charts.get(&name) != Some(&pin) {
                reject!("the chart {name} changed since {} was written", lock::FILE; "{UPDATE_HINT}");
            }
            self.new.charts.insert(name, pin);
        }
        Ok(())
    }
}
