//! The `kbake` program: parses the command line, runs the command, and sets the exit status.
//!
//! A module imports only from those that are listed below it.
//!
//! | module | holds |
//! |---|---|
//! | [`commands`] | each command: its flags, the call that does its work, and its output |
//! | [`clouds`] | each cloud's flags, and the release's job that publishes to it |
//! | [`pipeline`] | `kbake release`: `kbake.toml`, the lock, the jobs, their receipts and the record |
//! | [`operations`] | work that needs several libraries, and that commands and jobs share |
//! | [`options`] | the settings that a command and a table of `kbake.toml` share |
//! | [`printer`] | all output |

mod clouds;
mod commands;
#[cfg(all(test, feature = "aws", feature = "azure", feature = "gce", feature = "openstack"))]
mod manual_tests;
mod operations;
mod options;
mod pipeline;
mod printer;
#[cfg(target_env = "gnu")]
mod static_libc;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use kbake_common::error::Report;

use crate::commands::{Command, Outcome};
use crate::printer::Printer;

/// Turns a Kubernetes release into the things that a cluster boots from.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
#[command(after_help = "\
Examples:
  kbake doctor
  kbake image --kubernetes v1.32.3 --output out/node
  kbake verify out/node")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: printer::Options,
}

fn main() -> ExitCode {
    kbake_bake::run_if_sandbox();
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        static_libc::use_built_in_lookups();
    }
    let cli = Cli::parse();
    let printer = Printer::new(cli.output);
    match cli.command.run(Cli::command, &printer) {
        Ok(Outcome::Success) => ExitCode::SUCCESS,
        Ok(Outcome::Failure) => ExitCode::FAILURE,
        Ok(Outcome::Interrupted(signal)) => ExitCode::from(128 + signal),
        Ok(Outcome::Exited(status)) => ExitCode::from(status),
        Err(error) => {
            let report = Report::from(&error);
            printer.error(&report);
            ExitCode::from(if report.invalid { 2 } else { 1 })
        }
    }
}
