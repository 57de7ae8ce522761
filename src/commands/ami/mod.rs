//! `kbake ami`.

mod check;
mod list;
mod prune;
mod publish;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kbake_common::error::Report;
use kbake_release::Link;
use kbake_release::ami::{Amis, Profile, Region};
use serde::Serialize;
use serde_json::{Value, json};

pub(super) use self::publish::PublishOptions;
use super::Outcome;
use super::duration::parse_time;
use crate::printer::Printer;

/// Publish an image as AMIs, and look after them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake ami publish out/trixie-v1.32.3-amd64 --region eu-west-1,us-east-1
  kbake ami list --region eu-west-1,us-east-1")]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    limits: Limits,
}

/// The limits on calls to AWS, which are many and short.
#[derive(clap::Args)]
#[command(next_help_heading = "Transfers")]
pub(super) struct Limits {
    /// Have at most N requests under way at once
    #[arg(short, long, global = true, value_name = "N", default_value = "64")]
    jobs: NonZeroUsize,
    /// Try a request again when nothing has moved for this long
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = parse_time)]
    timeout: Duration,
}

impl Limits {
    pub(super) fn link(&self, printer: &Printer) -> Link {
        Link::new(self.jobs, self.timeout, Arc::new(printer.clone()))
    }
}

#[derive(clap::Subcommand)]
enum Verb {
    Publish(Box<publish::Args>),
    List(list::Args),
    Check(check::Args),
    Prune(prune::Args),
}

/// Where to work, and as whom.
#[derive(clap::Args)]
struct Places {
    /// A region, or several with commas
    #[arg(long = "region", value_name = "REGION", required = true, value_delimiter = ',')]
    regions: Vec<Region>,
    /// The AWS profile to use, in every partition or in one, as in aws-cn=china
    #[arg(long = "profile", value_name = "[PARTITION=]NAME")]
    profiles: Vec<Profile>,
}

impl Places {
    fn amis(&self, link: &Link) -> Amis {
        Amis::new(link, &self.profiles)
    }
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let link = args.limits.link(printer);
    match args.verb {
        Verb::Publish(args) => publish::run(*args, &link, printer).await,
        Verb::List(args) => list::run(args, &link, printer).await,
        Verb::Check(args) => check::run(args, &link, printer).await,
        Verb::Prune(args) => prune::run(args, &link, printer).await,
    }
}

/// What each region gave, or why it gave nothing.
struct ByRegion<T>(BTreeMap<Region, Result<Vec<T>>>);

impl<T: Serialize> ByRegion<T> {
    fn items(&self) -> impl Iterator<Item = (&Region, &T)> {
        self.0.iter().flat_map(|(region, items)| items.iter().flatten().map(move |it| (region, it)))
    }

    fn failures(&self) -> impl Iterator<Item = Report> {
        self.0.values().filter_map(|items| items.as_ref().err()).map(Report::from)
    }

    /// `{"regions": {REGION: {KEY: [...]} or {"error": ...}}}`
    fn json(&self, key: &str) -> Value {
        let regions = self.0.iter().map(|(region, items)| match items {
            Ok(items) => (region, json!({ key: items })),
            Err(error) => (region, json!({ "error": Report::from(error) })),
        });
        json!({ "regions": BTreeMap::from_iter(regions) })
    }
}

/// Prints each failure, and fails if there is one.
fn conclude(printer: &Printer, failures: impl Iterator<Item = Report>) -> Outcome {
    failures.fold(Outcome::Success, |_, report| {
        printer.error(&report);
        Outcome::Failure
    })
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
