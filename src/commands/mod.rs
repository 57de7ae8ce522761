//! The commands, a file each.

mod addons;
#[cfg(feature = "aws")]
mod ami;
mod cache;
#[cfg(feature = "rest-cloud")]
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
#[cfg(feature = "any-cloud")]
mod report;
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
    Diff(diff::Args),
    Addons(addons::Args),
    Mirror(mirror::Args),
    Hyperkube(hyperkube::Args),
    Upload(upload::Args),
    #[cfg(feature = "aws")]
    Ami(Box<ami::Args>),
    /// Publish an image in OpenStack's Glance, and look after what is there
    #[cfg(feature = "openstack")]
    Openstack(Box<cloud::Args<crate::options::cloud::openstack::OpenStack>>),
    /// Publish an image in Google Compute Engine, and look after what is there
    #[cfg(feature = "gce")]
    Gce(Box<cloud::Args<crate::options::cloud::gce::Gce>>),
    /// Publish an image in an Azure Compute Gallery, and look after what is there
    #[cfg(feature = "azure")]
    Azure(Box<cloud::Args<crate::options::cloud::azure::Azure>>),
    Release(release::Args),
    Init(init::Args),
    Distros(distros::Args),
    Doctor(doctor::Args),
    Cache(cache::Args),
    Completions(completions::Args),
}

impl Command {
    /// `definition` gives the whole command line, of which this is a part.
    pub(crate) fn run(
        self,
        definition: fn() -> clap::Command,
        printer: &Printer,
    ) -> Result<Outcome> {
        setting::spell_with(match self {
            Self::Release(_) => release::spell,
            _ => |name| format!("--{name}"),
        });
        match self {
            Self::Image(args) => interruptible(image::run(*args, printer)),
            Self::Verify(args) => interruptible(verify::run(args, printer)),
            Self::Diff(args) => diff::run(args, printer),
            Self::Addons(args) => interruptible(addons::run(args, printer)),
            Self::Mirror(args) => interruptible(mirror::run(args, printer)),
            Self::Hyperkube(args) => interruptible(hyperkube::run(args, printer)),
            Self::Upload(args) => interruptible(upload::run(args, printer)),
            #[cfg(feature = "aws")]
            Self::Ami(args) => interruptible(ami::run(*args, printer)),
            #[cfg(feature = "openstack")]
            Self::Openstack(args) => interruptible(cloud::run(*args, printer)),
            #[cfg(feature = "gce")]
            Self::Gce(args) => interruptible(cloud::run(*args, printer)),
            #[cfg(feature = "azure")]
            Self::Azure(args) => interruptible(cloud::run(*args, printer)),
            Self::Release(args) => interruptible(release::run(args, printer)),
            Self::Init(args) => init::run(args, printer),
            Self::Distros(_) => distros::run(printer),
            Self::Doctor(args) => interruptible(doctor::run(args, printer)),
            Self::Cache(args) => cache::run(args, printer),
            Self::Completions(args) => completions::run(args, definition(), printer),
        }
    }
}
