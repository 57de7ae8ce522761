//! `kbake ami check`.

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::reject;
use kbake_common::transfers::Transfers;
use kbake_release::ami::Subject;
use serde_json::json;

use crate::commands::Outcome;
use crate::commands::report::cell;
use crate::options::ami::Places;
use crate::printer::{Printer, table};

/// Check that instance types are offered in each zone, and can boot an image
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kbake ami check out/trixie-v1.32.3-amd64 --region eu-west-1 --instance-type m3.medium,m7i.large")]
pub(super) struct Args {
    /// A folder that `kbake image` wrote, or an AMI's id
    #[arg(value_name = "IMAGE_DIR|AMI")]
    image: PathBuf,
    #[command(flatten)]
    places: Places,
    /// An instance type, or several with commas
    #[arg(long = "instance-type", value_name = "TYPE", required = true, value_delimiter = ',')]
    types: Vec<String>,
    /// Look only at these zones
    #[arg(long = "zone", value_name = "ZONE", value_delimiter = ',')]
    zones: Vec<String>,
}

pub(super) async fn run(args: Args, transfers: &Transfers, printer: &Printer) -> Result<Outcome> {
    let Args { image, places, types, zones } = args;
    let subject = match image.to_str() {
        Some(id) if id.starts_with("ami-") && !image.exists() => Subject::Ami(id.to_owned()),
        _ => Subject::Folder(image),
    };
    let [region] = &places.regions()[..] else {
        reject!("instance types are checked in one region at a time"; "give one --region");
    };
    let types = Vec::from_iter(types.iter().map(|name| name.trim().to_lowercase()));
    let fits = places.amis(transfers).fit(&subject, region, &zones, &types).await?;

    let rows = fits.iter().map(|fit| {
        let result =
            if fit.problems.is_empty() { "ok".to_owned() } else { fit.problems.join("; ") };
        [fit.instance_type.clone(), fit.zone.clone(), result, cell(fit.nearest.as_ref())]
    });
    let passed = fits.iter().all(|fit| fit.problems.is_empty());
    let result = json!({ "passed": passed, "checks": fits });
    printer.result(&result, table(["TYPE", "ZONE", "RESULT", "NEAREST"], rows))?;
    Ok(if passed { Outcome::Success } else { Outcome::Failure })
}
