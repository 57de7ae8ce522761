//! All of kbake's output: results go to standard output, and everything else to standard error.

mod bars;
mod table;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use console::style;
use indicatif::MultiProgress;
use kbake_common::error::Report;
use kbake_common::progress::{Progress, Silent, Task};
use serde::Serialize;

pub(crate) use self::table::table;

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Options {
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Print only results, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    quiet: bool,
    /// Also print every step and retry, and the output of the programs that kbake runs
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Clone)]
pub(crate) struct Printer {
    options: Options,
    bars: MultiProgress,
}

impl Printer {
    pub(crate) fn new(options: Options) -> Self {
        Self { options, bars: MultiProgress::new() }
    }

    /// Prints a command's result: `value` under `--json`, and otherwise `text`.
    pub(crate) fn result(&self, value: &impl Serialize, text: impl Display) -> Result<()> {
        if self.options.json {
            self.write(format!("{}\n", serde_json::to_string_pretty(value)?).as_bytes())
        } else {
            self.write(text.to_string().as_bytes())
        }
    }

    /// Writes to standard output. A reader that has gone away, such as `head`, is no error.
    pub(crate) fn write(&self, bytes: &[u8]) -> Result<()> {
        let mut stdout = io::stdout().lock();
        match self.bars.suspend(|| stdout.write_all(bytes).and_then(|()| stdout.flush())) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to standard output"),
        }
    }

    pub(crate) fn error(&self, report: &Report) {
        let indented = |text: &String| text.trim_end().replace('\n', "\n    ");
        for (depth, cause) in report.causes.iter().map(indented).enumerate() {
            let label = if depth == 0 { style("error:").bold() } else { style("  cause:") };
            self.line(format_args!("{} {cause}", label.red().for_stderr()));
        }
        for hint in report.hints.iter().map(indented) {
            self.line(format_args!("  {} {hint}", style("hint:").cyan().for_stderr()));
        }
    }

    fn line(&self, text: impl Display) {
        // There is nowhere left to report a failure to write to standard error.
        let _ = self.bars.suspend(|| writeln!(io::stderr(), "{text}"));
    }
}

impl Progress for Printer {
    fn task(&self, label: &str, bytes: Option<u64>) -> Box<dyn Task> {
        if self.options.quiet {
            return Box::new(Silent);
        }
        Box::new(bars::Bar::start(&self.bars, Box::new(self.clone()), label, bytes))
    }

    fn warn(&self, message: &str) {
        self.line(format_args!("{} {message}", style("warning:").yellow().bold().for_stderr()));
    }

    fn info(&self, message: &str) {
        if !self.options.quiet {
            self.line(message);
        }
    }

    fn detail(&self, message: &str) {
        if self.options.verbose {
            self.line(style(message).dim().for_stderr());
        }
    }
}

/// A number and its noun, such as `1 file` or `2 files`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `word` as a user would type it in a shell.
pub(crate) fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or(word.into()).into_owned()
}
