//! `kbake ami publish`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use kbake_common::atomic::AtomicFile;
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::progress::Progress;
use kbake_release::Link;
use kbake_release::ami::{
    Amis, Grantee, KmsKey, Parameter, Pointer, Profile, Publication, Publish, State, Tag,
};

use super::{Places, cell, conclude};
use crate::commands::Outcome;
use crate::commands::duration::{parse_age, parse_time};
use crate::printer::{Printer, table};

/// Publish an image as an AMI in each region, with no builder instance
///
/// What is there already is adopted, and a run that was killed resumes where it stopped.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake ami publish out/trixie-v1.32.3-amd64 --region eu-west-1,us-east-1
  kbake ami publish out/trixie-v1.32.3-amd64 --region eu-west-1 --ssm-parameter /nodes/v1.32/ami")]
pub(super) struct Args {
    /// A folder that `kbake image` wrote
    image_dir: PathBuf,
    #[command(flatten)]
    options: super::PublishOptions,
    /// Where to write each region's AMI and snapshot [default: IMAGE_DIR/amis.json]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Make every check, show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// What AMIs to make of an image.
#[derive(clap::Args)]
pub(in crate::commands) struct PublishOptions {
    #[command(flatten)]
    places: Places,
    /// The AMIs' name [default: kbake-KUBERNETES-DISTRO-ARCH-DATE-DIGEST]
    #[arg(long)]
    name: Option<String>,
    /// Tag the images and their snapshots
    #[arg(long = "tag", value_name = "KEY=VALUE")]
    tags: Vec<Tag>,
    /// Encrypt with each region's default key
    #[arg(long)]
    encrypt: bool,
    /// Encrypt with this key in its region; implies --encrypt
    #[arg(long = "kms-key", value_name = "ARN")]
    kms_keys: Vec<KmsKey>,
    /// Let an account, an organisation or a unit of one launch the images
    #[arg(long, value_name = "ACCOUNT|ARN", value_delimiter = ',')]
    share: Vec<Grantee>,
    /// Let everyone launch and copy the images
    #[arg(long)]
    public: bool,
    /// How many public AMIs the account may have in a region [default: 5]
    #[arg(long, value_name = "N", requires = "public")]
    public_quota: Option<usize>,
    /// Deprecate each AMI this long after its creation, such as 90d
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    deprecate_after: Option<Duration>,
    /// Move this SSM parameter to each region's AMI, once that is available and shared
    #[arg(long, value_name = "NAME")]
    ssm_parameter: Option<Parameter>,
    /// Let the parameter move to an older image
    #[arg(long, requires = "ssm_parameter")]
    rollback: bool,
    /// Send the disk's free space too
    #[arg(long)]
    all_blocks: bool,
    /// Publish to the regions that pass their checks, though others do not
    #[arg(long)]
    keep_going: bool,
    /// Give up waiting for a snapshot, an image or a copy after this long [default: 6h]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    wait: Option<Duration>,
}

impl PublishOptions {
    pub(in crate::commands) fn publish(&self, image_dir: &Path) -> Publish {
        let defaults = Publish::new(image_dir.to_owned(), self.places.regions.clone());
        Publish {
            name: self.name.clone(),
            tags: self.tags.clone(),
            encrypt: self.encrypt,
            kms_keys: self.kms_keys.clone(),
            share: self.share.clone(),
            public: self.public,
            public_quota: self.public_quota.unwrap_or(defaults.public_quota),
            deprecate_after: self.deprecate_after,
            all_blocks: self.all_blocks,
            keep_going: self.keep_going,
            wait: self.wait.unwrap_or(defaults.wait),
            pointer: self.pointer(),
            ..defaults
        }
    }

    pub(in crate::commands) fn profiles(&self) -> &[Profile] {
        &self.places.profiles
    }

    pub(in crate::commands) fn pointer(&self) -> Option<Pointer> {
        let parameter = self.ssm_parameter.clone()?;
        Some(Pointer { parameter, rollback: self.rollback, dry_run: false })
    }
}

pub(super) async fn run(args: Args, link: &Link, printer: &Printer) -> Result<Outcome> {
    let Args { image_dir, options, output, dry_run } = args;
    let (amis, publish) = (Amis::new(link, options.profiles()), options.publish(&image_dir));
    let output = output.unwrap_or_else(|| image_dir.join(Publication::FILE));
    // A file that cannot be written should not cost an upload to find.
    Image::load(&image_dir)?;
    let writable = AtomicFile::create(&output).and_then(|_| Publication::load(&output));
    writable.hint("name another file with --output").invalid()?;

    let mut publication = match dry_run {
        true => amis.check(&publish).await?,
        false => amis.publish(&publish).await?,
    };
    if let Some(pointer) = options.pointer() {
        amis.point(&mut publication, &Pointer { dry_run, ..pointer }).await;
    }

    let saved = if dry_run { Ok(()) } else { publication.save(&output) };
    printer.result(&publication, describe(&publication))?;
    let outcome = conclude(printer, publication.failures().cloned());
    if publication.regions.values().any(|it| it.state == State::Withheld) {
        printer.info("Nothing was changed. --keep-going publishes to the regions that passed.");
    } else if !dry_run && matches!(outcome, Outcome::Failure) {
        printer.info("What was published is kept, and a rerun does the rest.");
    }
    saved.map(|()| outcome)
}

fn describe(publication: &Publication) -> String {
    let rows = publication.regions.iter().map(|(region, it)| {
        let [ami, snapshot] = [&it.ami, &it.snapshot].map(|id| cell(id.as_ref()));
        let state = it.state.as_str().to_owned();
        [region.to_string(), state, ami, snapshot, cell(it.blocks), cell(it.parameter.as_ref())]
    });
    let header = ["REGION", "STATE", "AMI", "SNAPSHOT", "BLOCKS", "PARAMETER"];
    format!("{}\n{}", publication.name, table(header, rows))
}
