//! A stand-in for Compute Engine, with the project `platform`. A new image or operation is ready at the second poll.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::gcs::Storage;
use super::server::{Call, Reply, not_found, page, require};
use super::text;
use crate::images::rig::shell;
use crate::support::platform;
use crate::support::trial::{Behaviour, Machine};
use crate::support::write;

const ROOT: &str = "https://www.googleapis.com/compute/v1/projects/platform";

#[derive(Default)]
pub(crate) struct Compute {
    pub(crate) behaviour: Behaviour,
    pub(crate) images: BTreeMap<String, Image>,
    pub(crate) instances: BTreeMap<String, (Value, Option<Machine>)>,
    pub(crate) started: usize,
    pub(crate) templates: Vec<Value>,
    pub(crate) groups: Vec<Value>,
    /// Aggregated lists then lack one zone, and say so.
    pub(crate) has_outage: bool,
    pub(crate) lacks_default_network: bool,
    /// An organization policy then refuses every change to an image's IAM policy.
    pub(crate) forbids_sharing: bool,
    /// Whether each operation has been polled yet, by the id of its request.
    operations: BTreeMap<String, bool>,
}

pub(crate) struct Image {
    pub(crate) described: Value,
    pub(crate) policy: Value,
    pub(crate) tarball: Vec<u8>,
}

impl Image {
    pub(super) fn unpack(&self, folder: &Path) {
        write(folder.join("image.tar.gz"), &self.tarball);
        shell(
            folder,
            "tar -xSzf image.tar.gz disk.raw && test $(($(stat -c %s disk.raw) % (1 << 30))) = 0",
        );
    }
}

impl Compute {
    /// A page of an aggregated list. Google leaves out what is empty.
    fn aggregated(&self, kind: &str, items: impl IntoIterator<Item = Value>, call: &Call) -> Reply {
        let (items, next) = page(items, call.query("pageToken"));
        let nothing = json!({ "warning": { "code": "NO_RESULTS_ON_PAGE" } });
        let scope = if items.is_empty() { nothing.clone() } else { json!({ kind: items }) };
        let scopes = json!({ "zones/empty-a": nothing, "zones/europe-west4-a": scope });
        let mut body = json!({ "items": scopes, "nextPageToken": next });
        if self.has_outage {
            body["unreachables"] = json!(["zones/us-east1-b"]);
        }
        Reply::json(&body)
    }

    pub(super) fn answer(&mut self, call: &Call, storage: &Storage) -> Result<Reply, Reply> {
        let path = Vec::from_iter(call.path.iter().map(String::as_str));
        let ["compute", "v1", "projects", "platform", path @ ..] = &path[..] else {
            return Err(not_found());
        };
        if call.request.method == "GET" {
            return self.look(path, call);
        }
        if let ["global", "images", name, "setIamPolicy"] = path {
            let policy = &mut self.images.get_mut(*name).ok_or_else(not_found)?.policy;
            require(!self.forbids_sharing, 412, "conditionNotMet")?;
            require(call.json["policy"]["etag"] == policy["etag"], 409, "aborted")?;
            *policy = json!({ "bindings": call.json["policy"]["bindings"], "etag": text(&policy["etag"]) + "AAAA" });
            return Ok(Reply::json(policy));
        }
        let id = call
            .query("requestId")
            .map_or_else(|| format!("own-{}", self.operations.len()), str::to_owned);
        if !self.operations.contains_key(&id) {
            self.change(path, call, storage)?;
            self.operations.insert(id.clone(), false);
        }
        let zone = (path[0] == "zones").then(|| format!("{ROOT}/zones/{}", path[1]));
        Ok(Reply::json(
            &json!({ "name": format!("{}_{id}", path[0]), "status": "RUNNING", "zone": zone }),
        ))
    }

    fn look(&mut self, path: &[&str], call: &Call) -> Result<Reply, Reply> {
        let instances = self.instances.values().map(|it| it.0.clone());
        Ok(match path {
            [scope, .., "operations", name] => {
                let id = name.strip_prefix(&format!("{scope}_")).ok_or_else(not_found)?;
                let was_seen =
                    std::mem::replace(self.operations.get_mut(id).ok_or_else(not_found)?, true);
                Reply::json(
                    &json!({ "name": name, "status": if was_seen { "DONE" } else { "RUNNING" } }),
                )
            }
            ["global", "images"] => {
                let images = self.images.values().map(|image| image.described.clone());
                let (items, next) = page(images, call.query("pageToken"));
                Reply::json(&json!({ "items": items, "nextPageToken": next }))
            }
            ["global", "images", name] => {
                let described = &mut self.images.get_mut(*name).ok_or_else(not_found)?.described;
                let reply = Reply::json(described);
                if described["status"] == "PENDING" {
                    described["status"] = "READY".into();
                }
                reply
            }
            ["global", "images", name, "getIamPolicy"] => {
                Reply::json(&self.images.get(*name).ok_or_else(not_found)?.policy)
            }
            ["aggregated", kind] => {
                let disk = |instance: Value| {
                    let image = text(&instance["disks"][0]["initializeParams"]["sourceImage"]);
                    json!({ "name": instance["name"], "sourceImage": image.replace("projects/platform", ROOT) })
                };
                let items = match *kind {
                    "instances" => instances.collect(),
                    "disks" => instances.map(disk).collect(),
                    "instanceTemplates" => self.templates.clone(),
                    "instanceGroupManagers" => self.groups.clone(),
                    _ => return Err(not_found()),
                };
                self.aggregated(kind, items, call)
            }
            ["global", "networks", "default"] if !self.lacks_default_network => Reply::json(
                &json!({ "subnetworks": [format!("{ROOT}/regions/europe-west4/subnetworks/default")] }),
            ),
            ["regions", "europe-west4", "subnetworks", "nodes"] => Reply::json(&json!({})),
            ["zones", "europe-west4-a", "machineTypes", "e2-medium"] => {
                Reply::json(&json!({ "architecture": "X86_64" }))
            }
            ["zones", "europe-west4-a", "machineTypes", "t2a-standard-1"] => {
                Reply::json(&json!({ "architecture": "ARM64" }))
            }
            ["zones", "europe-west4-a", "instances", name] => {
                Reply::json(&self.instances.get(*name).ok_or_else(not_found)?.0)
            }
            ["zones", "europe-west4-a", "instances", name, "serialPort"] => {
                let printed = self
                    .instances
                    .get_mut(*name)
                    .ok_or_else(not_found)?
                    .1
                    .as_mut()
                    .and_then(Machine::console);
                Reply::json(
                    &json!({ "contents": printed.ok_or_else(|| Reply::error(400, "resourceNotReady"))? }),
                )
            }
            _ => not_found(),
        })
    }

    fn change(&mut self, path: &[&str], call: &Call, storage: &Storage) -> Result<(), Reply> {
        let body = &call.json;
        match (&*call.request.method, path) {
            ("POST", ["global", "images"]) => self.insert(body.clone(), storage)?,
            ("DELETE", ["global", "images", name]) => {
                drop(self.images.remove(*name).ok_or_else(not_found)?)
            }
            (method, ["global", "images", name, verb @ ..]) => {
                let image = &mut self.images.get_mut(*name).ok_or_else(not_found)?.described;
                require(image["status"] == "READY", 400, "resourceNotReady")?;
                match (method, verb) {
                    ("PATCH", []) => image["family"] = body["family"].clone(),
                    ("POST", ["deprecate"]) => image["deprecated"] = body.clone(),
                    _ => {
                        require(
                            body["labelFingerprint"] == image["labelFingerprint"],
                            412,
                            "conditionNotMet",
                        )?;
                        image["labels"] = check_labels(&body["labels"])?;
                        image["labelFingerprint"] =
                            (text(&image["labelFingerprint"]) + "AAAA").into();
                    }
                }
            }
            ("POST", ["zones", "europe-west4-a", "instances"]) => self.start(body.clone())?,
            ("DELETE", ["zones", "europe-west4-a", "instances", name]) => {
                drop(self.instances.remove(*name).ok_or_else(not_found)?)
            }
            _ => return Err(not_found()),
        }
        Ok(())
    }

    fn insert(&mut self, mut described: Value, storage: &Storage) -> Result<(), Reply> {
        let name = text(&described["name"]);
        require(!self.images.contains_key(&name), 409, "alreadyExists")?;
        require(text(&described["description"]).len() <= 2048, 400, "invalid")?;
        check_labels(&described["labels"])?;
        let tarball =
            match (described["rawDisk"]["source"].as_str(), described["sourceImage"].as_str()) {
                (Some(url), None) => {
                    require(url.ends_with(".tar.gz"), 400, "invalid")?;
                    let object = url.strip_prefix("https://storage.googleapis.com/releases/");
                    storage
                        .objects
                        .get(object.ok_or_else(not_found)?)
                        .ok_or_else(not_found)?
                        .1
                        .clone()
                }
                (None, Some(path)) => {
                    let source = path.strip_prefix("projects/platform/global/images/");
                    let source =
                        self.images.get(source.ok_or_else(not_found)?).ok_or_else(not_found)?;
                    require(source.described["status"] == "READY", 400, "resourceNotReady")?;
                    source.tarball.clone()
                }
                _ => return require(false, 400, "invalid"),
            };
        let link = format!("{ROOT}/global/images/{name}");
        for (key, value) in [
            ("status", "PENDING".into()),
            ("selfLink", link),
            ("labelFingerprint", "AAAA".into()),
            ("creationTimestamp", Timestamp::now().to_string()),
        ] {
            described[key] = value.into();
        }
        self.images.insert(name, Image { described, policy: json!({ "etag": "ACAB" }), tarball });
        Ok(())
    }

    fn start(&mut self, mut instance: Value) -> Result<(), Reply> {
        let source = text(&instance["disks"][0]["initializeParams"]["sourceImage"]);
        let image = self
            .images
            .get(source.strip_prefix("projects/platform/global/images/").unwrap())
            .ok_or_else(not_found)?;
        check_labels(&instance["labels"])?;
        // Google accepts other values, but those would leave a disk behind or expose the machine.
        assert!(
            instance["disks"][0]["autoDelete"] == true
                && instance["scheduling"]["instanceTerminationAction"] == "DELETE"
        );
        assert!(
            instance["networkInterfaces"][0]["accessConfigs"].is_null()
                && instance["metadata"]["items"][0]["key"] == "user-data"
        );
        let network = &instance["networkInterfaces"][0]["network"];
        require(network.is_null() || !self.lacks_default_network, 400, "invalid")?;
        let gigabytes = text(&instance["disks"][0]["initializeParams"]["diskSizeGb"]);
        let machine = Machine::start(
            platform::Cloud::Gce,
            self.behaviour,
            &text(&instance["metadata"]["items"][0]["value"]),
            |folder| {
                image.unpack(folder.path());
                shell(folder.path(), &format!("truncate -s {gigabytes}G disk.raw"));
                folder.path().join("disk.raw")
            },
        );
        (instance["status"], instance["zone"]) =
            (json!("RUNNING"), json!(format!("{ROOT}/zones/europe-west4-a")));
        self.started += 1;
        self.instances.insert(text(&instance["name"]), (instance, Some(machine)));
        Ok(())
    }
}

fn check_labels(labels: &Value) -> Result<Value, Reply> {
    let legal = BTreeSet::from_iter(('a'..='z').chain('0'..='9').chain(['-', '_']));
    let mut words = labels
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(key, value)| [key.clone(), text(value)]);
    require(
        words.all(|it| it.len() <= 63 && it.chars().all(|it| legal.contains(&it))),
        400,
        "invalid",
    )
    .map(|()| labels.clone())
}
