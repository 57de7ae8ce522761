//! The commands. Each has a module of its own, except that the four clouds share one.

mod addons;
mod builds;
mod cache;
#[cfg(feature = "any-cloud")]
mod cloud;
mod completions;
mod diff;
mod distros;
mod doctor;
mod hyperkube;
mod image;
mod init;
mod mirror;
mod outcome;
mod release;
mod shell;
mod signals;
mod summary;
mod upload;
mod verify;

use anyhow::Result;
use kbake_common::setting;

pub(crate) use self::outcome::Outcome;
use self::signals::interruptible;
use crate::printer::Printer;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Image(Box<image::Args>),
    Verify(verify::Args),
    Shell(shell::Args),
    Diff(diff::Args),
    Addons(addons::Args),
    Mirror(mirror::Args),
    Hyperkube(hyperkube::Args),
    Upload(upload::Args),
    /// Publish, test, list and prune AMIs in EC2
    #[cfg(feature = "aws")]
    Ami(Box<cloud::Args<crate::clouds::ec2::Ec2, cloud::AmiVerb>>),
    /// Publish, test, list and prune images in OpenStack's Glance
    #[cfg(feature = "openstack")]
    Openstack(Box<cloud::Args<crate::clouds::openstack::OpenStack>>),
    /// Publish, test, list and prune images in Google Compute Engine
    #[cfg(feature = "gce")]
    Gce(Box<cloud::Args<crate::clouds::gce::Gce>>),
    /// Publish, test, list and prune images in an Azure Compute Gallery
    #[cfg(feature = "azure")]
    Azure(Box<cloud::Args<crate::clouds::azure::Azure>>),
    Release(release::Args),
    Builds(Box<builds::Args>),
    Init(init::Args),
    Distros(distros::Args),
    Doctor(doctor::Args),
    Cache(cache::Args),
    Completions(completions::Args),
}

impl Command {
    /// Runs the command. `definition` builds clap's description of the whole program, which `completions` needs.
    pub(crate) fn run(
        self,
        definition: fn() -> clap::Command,
        printer: &Printer,
    ) -> Result<Outcome> {
        setting::spell_with(match &self {
            Self::Release(_) => release::spell,
            Self::Builds(args) if args.has_config() => release::spell,
            _ => |name| format!("--{name}"),
        });
        match self {
            Self::Image(args) => interruptible(image::run(*args, printer)),
            Self::Verify(args) => interruptible(verify::run(args, printer)),
            Self::Diff(args) => interruptible(diff::run(args, printer)),
            Self::Shell(args) => interruptible(shell::run(args, printer)),
            Self::Addons(args) => interruptible(addons::run(args, printer)),
            Self::Mirror(args) => interruptible(mirror::run(args, printer)),
            Self::Hyperkube(args) => interruptible(hyperkube::run(args, printer)),
            Self::Upload(args) => interruptible(upload::run(args, printer)),
            #[cfg(feature = "aws")]
            Self::Ami(args) => interruptible(cloud::run(*args, printer)),
            #[cfg(feature = "openstack")]
            Self::Openstack(args) => interruptible(cloud::run(*args, printer)),
            #[cfg(feature = "gce")]
            Self::Gce(args) => interruptible(cloud::run(*args, printer)),
            #[cfg(feature = "azure")]
            Self::Azure(args) => interruptible(cloud::run(*args, printer)),
            Self::Release(args) => interruptible(release::run(args, printer)),
            Self::Builds(args) => interruptible(builds::run(*args, printer)),
            Self::Init(args) => init::run(args, printer),
            Self::Distros(_) => distros::run(printer),
            Self::Doctor(args) => interruptible(doctor::run(args, printer)),
            Self::Cache(args) => cache::run(args, printer),
            Self::Completions(args) => completions::run(args, definition(), printer),
        }
    }
}
