//! Shows a task's progress: as a bar on a terminal, and otherwise as an occasional plain line.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressState, ProgressStyle};
use kbake_common::progress::{Progress, Task};
use kbake_common::size::Size;

const TRANSFER: &str = "{spinner:.cyan} {wide_msg} {bar:16} {bytes}/{total_bytes} {pace}";
const STEP: &str = "{spinner:.cyan} {msg} {elapsed:.dim}";
/// How often to print progress without a terminal, so that CI does not take a slow transfer for a
/// hung job.
const SECONDS_BETWEEN_LINES: u64 = 15;

pub(super) struct Bar {
    bars: MultiProgress,
    printer: Box<dyn Progress>,
    bar: ProgressBar,
    lines: AtomicU64,
}

impl Bar {
    pub(super) fn start(
        bars: &MultiProgress,
        printer: Box<dyn Progress>,
        label: &str,
        bytes: Option<u64>,
    ) -> Self {
        let (bar, template) = match bytes {
            Some(bytes) => (ProgressBar::new(bytes), TRANSFER),
            None => (ProgressBar::no_length(), STEP),
        };
        let bar = bars.add(bar);
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        bar.set_style(style.with_key("pace", pace));
        bar.set_message(label.to_owned());
        if bar.is_hidden() {
            printer.info(label);
        } else {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Self { bars: bars.clone(), printer, bar, lines: AtomicU64::new(0) }
    }
}

/// Writes the rate and the time left. It waits for the first 1%, before which the estimate is
/// wildly off.
fn pace(state: &ProgressState, line: &mut dyn fmt::Write) {
    let (rate, left) = (Size(state.per_sec() as u64), HumanDuration(state.eta()));
    let _ = match state.fraction() {
        ..0.01 => Ok(()),
        ..1.0 => write!(line, "{rate}/s {left:#} left"),
        _ => write!(line, "finishing"),
    };
}

impl Task for Bar {
    fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
        let due = self.bar.elapsed().as_secs() / SECONDS_BETWEEN_LINES;
        if self.bar.is_hidden() && self.lines.fetch_max(due, Ordering::Relaxed) < due {
            let total = self.bar.length().map(|total| format!(" of {}", Size(total)));
            let (label, done) = (self.bar.message(), Size(self.bar.position()));
            self.printer.info(&format!("{label}: {done}{}", total.unwrap_or_default()));
        }
    }

    fn rewind(&self, bytes: u64) {
        self.bar.dec(bytes);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        let (label, seconds) = (self.bar.message(), self.bar.elapsed().as_secs_f64());
        self.bar.finish_and_clear();
        self.bars.remove(&self.bar);
        self.printer.detail(&format!("{label}: {seconds:.2} s"));
    }
}
