//! `kbake ami check`.

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::ec2::ImageToCheck;
use serde_json::json;

use crate::clouds::ec2::{Ec2, PlaceFlags, type_names};
use crate::clouds::interface::{cell, settings_without_image};
use crate::commands::Outcome;
use crate::printer::{Printer, table};

/// Check that instance types are offered in each zone, and can boot an image
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kbake ami check out/trixie-v1.32.3-amd64 --region eu-west-1 --instance-type m3.medium,m7i.large")]
pub(crate) struct Args {
    /// A folder that `kbake image` wrote, or an AMI's id
    #[arg(value_name = "IMAGE_DIR|AMI")]
    image: PathBuf,
    #[command(flatten)]
    place: PlaceFlags,
    /// An instance type, or several with commas
    #[arg(long = "instance-type", value_name = "TYPE", required = true, value_delimiter = ',')]
    types: Vec<String>,
    /// Look only at these zones
    #[arg(long = "zone", value_name = "ZONE", value_delimiter = ',')]
    zones: Vec<String>,
}

pub(super) async fn run(args: Args, transfers: &Transfers, printer: &Printer) -> Result<Outcome> {
    let Args { image, place, types, zones } = args;
    let image = match image.to_str() {
        Some(id) if id.starts_with("ami-") && !image.exists() => ImageToCheck::Ami(id.to_owned()),
        _ => ImageToCheck::Folder(image),
    };
    let types = type_names(&types);
    let settings = settings_without_image::<Ec2>(&place, &Default::default())?;
    let checks = settings.check_instance_types(transfers, &image, &zones, &types).await?;

    let rows = checks.iter().map(|check| {
        let result =
            if check.problems.is_empty() { "ok".to_owned() } else { check.problems.join("; ") };
        [check.instance_type.clone(), check.zone.clone(), result, cell(check.nearest.as_ref())]
    });
    let passed = checks.iter().all(|check| check.problems.is_empty());
    let result = json!({ "passed": passed, "checks": checks });
    printer.result(&result, table(["TYPE", "ZONE", "RESULT", "NEAREST"], rows))?;
    Ok(if passed { Outcome::Success } else { Outcome::Failure })
}
