//! The three clouds on loopback, each behind the same interface.
//!
//! Keystone, Glance, Swift and Azurite are real. The rest are stand-ins, and every request that they
//! get is checked against its cloud's API description.

pub(super) mod arm;
pub(crate) mod azure;
pub(super) mod ceph;
pub(super) mod compute;
pub(super) mod gcs;
pub(crate) mod google;
mod nova;
pub(crate) mod openstack;
pub(super) mod server;
mod virtual_machines;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::amis::rig::Sample;
use crate::support::result;
use crate::support::trial::Behaviour;
use crate::transfers::rig::kbake;
use crate::transfers::rig::proxy::{Action, Request};

/// A bucket that belongs to one test.
pub(super) trait Bucket: Sync + Sized {
    fn start() -> Self;
    /// `SCHEME://NAME`
    fn url(&self) -> String;
    /// The store's host and port, so that a test can put a proxy in front of it.
    fn store_host(&self) -> String;
    /// Configures `command` to reach the store at `host`.
    fn point_at_store(&self, command: &mut Command, host: &str);
    /// Downloads the object `name` with the cloud's own client.
    fn read(&self, name: &str) -> Vec<u8>;
    /// Stores `file` as the cloud's own client does.
    fn write(&self, name: &str, file: &Path);
    fn names(&self) -> Vec<String>;

    fn upload_through(&self, host: &str, path: &Path, prefix: &str) -> Command {
        let mut command = kbake("upload");
        self.point_at_store(&mut command, host);
        command.arg(path).arg(format!("{}/{prefix}", self.url()));
        command
    }

    fn upload(&self, path: &Path, prefix: &str) -> Command {
        self.upload_through(&self.store_host(), path, prefix)
    }
}

/// A cloud project that belongs to one test.
pub(crate) trait Cloud: Sized {
    const NAME: &str;
    /// The flags that select the project, which every subcommand gets.
    const PLACE: &[&str];
    /// The flags that `publish` needs, including the one that moves a pointer.
    const PUBLISH: &[&str];
    /// The flags that share or replicate an image.
    const SHARE: &[&str];
    /// The flags that a trial needs.
    const TRIAL: &[&str];

    fn new() -> Self;
    /// The host and port of the server that receives the images.
    fn host(&self) -> String;
    /// Configures `command` to reach the image server at `host`.
    fn point(&self, command: &mut Command, host: &str);
    fn behave(&self, behaviour: Behaviour);
    /// How many machines there are, and how many were ever started.
    fn machines(&self) -> (usize, usize);
    /// Adds a user's machine that runs the image `id`.
    fn occupy(&self, id: &str);
    /// The ids of all images, whoever made them.
    fn images(&self) -> Vec<String>;
    /// The id of the image that a user who follows the pointer gets.
    fn pointee(&self) -> Option<String>;
    fn is_shared(&self, id: &str) -> bool;
    /// Unpacks the image's disk into `folder`, as `disk.raw`.
    fn fetch_disk(&self, id: &str, folder: &Path);
    /// How many temporary uploads and staging resources are still there.
    fn leftovers(&self) -> usize;

    fn verb_through(&self, host: &str, verb: &str) -> Command {
        let mut command = kbake(Self::NAME);
        self.point(&mut command, host);
        command.arg(verb).args(Self::PLACE);
        command
    }

    fn verb(&self, verb: &str) -> Command {
        self.verb_through(&self.host(), verb)
    }

    fn publish_through(&self, host: &str, sample: &Sample) -> Command {
        let mut command = self.verb_through(host, "publish");
        command.arg(sample.folder()).args(Self::PUBLISH);
        command
    }

    fn publish(&self, sample: &Sample) -> Command {
        self.publish_through(&self.host(), sample)
    }
}

/// Makes a test of each generic function for each cloud.
macro_rules! for_each_cloud {
    ([$($module:ident: $rig:ty),+], $tests:tt) => {
        $(mod $module { $crate::clouds::rig::for_each_cloud!(@one $rig, $tests); })+
    };
    (@one $rig:ty, [$($test:ident),+ $(,)?]) => {
        $(#[test] fn $test() { super::$test::<$rig>() })+
    };
}
pub(super) use for_each_cloud;

/// An image of Kubernetes 1.32.`patch`, all of whose disk is in use.
pub(super) fn sample(patch: u64) -> Sample {
    let sample = Sample::new(patch, &format!("v1.32.{patch}"), "2026-01-02T03:04:05Z");
    sample.edit(|image| {
        image["disk"]["used"] = json!([{ "start": 0, "end": image["disk"]["size"] }])
    });
    sample
}

/// Prunes all that nothing spares. Returns the reason for each image's fate, by its id.
#[track_caller]
pub(super) fn prune_all(cloud: &impl Cloud, flags: &[&str]) -> BTreeMap<String, String> {
    let mut prune = cloud.verb("prune");
    let pruned = place(prune.args(["--keep=0", "--older-than=0d", "--yes"]).args(flags), 0);
    let items = pruned["items"].as_array().unwrap();
    items.iter().map(|item| (text(&item["id"]), text(&item["reason"]))).collect()
}

/// Publishes the [`sample`] with this patch version, and returns the image's id.
#[track_caller]
pub(super) fn publish_sample(cloud: &impl Cloud, patch: u64, flags: &[&str]) -> String {
    text(&place(cloud.publish(&sample(patch)).args(flags), 0)["id"])
}

/// Runs `command`, and returns the JSON result for its only region, project or gallery.
#[track_caller]
pub(super) fn place(command: &mut Command, status: i32) -> Value {
    let mut result = result(command, status);
    let places = result["places"].as_object_mut().unwrap();
    assert_eq!(places.len(), 1, "{places:?}");
    places.values_mut().next().unwrap().take()
}

#[track_caller]
pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).to_owned()
}

/// A rule for a proxy: each request that changes something is carried out, and its first reply is lost.
pub(super) fn lose_each_reply_once() -> impl FnMut(&Request) -> Action + Send {
    let mut seen = std::collections::HashSet::new();
    move |request| {
        let is_change = !matches!(&*request.method, "GET" | "HEAD");
        match is_change
            && seen.insert((request.method.clone(), request.target.clone(), request.size()))
        {
            true => Action::LoseReply,
            false => Action::Pass,
        }
    }
}
