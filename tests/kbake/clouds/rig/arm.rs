//! A stand-in for Azure Resource Manager, with the gallery `nodes` in West Europe, and the blobs behind uploads.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::server::{Call, Reply, Service, not_found, page, require};
use super::text;
use super::virtual_machines::{self, NETWORK, VirtualMachines};
use crate::support::scratch;

pub(crate) const GROUP: &str =
    "/subscriptions/sub/resourceGroups/images/providers/Microsoft.Compute";
pub(crate) const TOKEN: &str = "token-of-the-managed-identity";
const REGIONS: [(&str, &str); 2] = [("westeurope", "West Europe"), ("westus2", "West US 2")];

#[derive(Default)]
pub(crate) struct Arm {
    /// By their ids.
    pub(crate) resources: BTreeMap<String, Value>,
    /// The VHD of each disk and version.
    pub(super) vhds: BTreeMap<String, Arc<File>>,
    /// The disk, and the first and last byte, of each write.
    pub(crate) pages: Vec<(String, u64, u64)>,
    pub(crate) machines: VirtualMachines,
    /// The scope and the role's id of each assignment, besides that of the subscription's owner.
    pub(crate) roles: Vec<(String, &'static str)>,
    pub(crate) hides_roles: bool,
    /// The account behind an upload may lack that part of the blob API.
    pub(crate) lacks_page_list: bool,
    /// The deleted versions that can still be restored, by their ids.
    soft_deleted: BTreeMap<String, Value>,
    /// Each operation's result, and whether it has been polled yet.
    operations: Vec<(Value, bool)>,
}

impl Service for Arm {
    const API: &str = "azure";

    fn answer(&mut self, call: &mut Call) -> Result<Reply, Reply> {
        let id = format!("/{}", call.path.join("/"));
        // Only the compute provider's description is at hand.
        let provider = id.rsplit("/providers/").next().unwrap();
        call.is_described = provider.starts_with("Microsoft.Compute/")
            && id.starts_with("/subscriptions/")
            && call.query("page").is_none();
        let is_signed = call.request.header("authorization") == format!("Bearer {TOKEN}");
        match &*call.path[0] {
            "identity" => Ok(Reply::json(
                &json!({ "access_token": TOKEN, "expires_on": "4102444800", "token_type": "Bearer", "resource": call.query("resource") }),
            )),
            "blob" | "console" => {
                require(
                    call.query("sig") == Some("secret")
                        && call.request.header("authorization").is_empty(),
                    403,
                    "AuthenticationFailed",
                )?;
                match id.strip_prefix("/blob") {
                    Some(disk) => self.blob(disk, call),
                    None => self.machines.console(&id),
                }
            }
            _ if !is_signed => Err(Reply::error(401, "InvalidAuthenticationToken")),
            "operations" => {
                let (result, was_seen) =
                    &mut self.operations[call.path[1].parse::<usize>().unwrap()];
                Ok(match (std::mem::replace(was_seen, true), call.query("monitor")) {
                    (false, Some(_)) => Reply::new(202, ""),
                    (true, Some(_)) => Reply::json(result),
                    (was_seen, None) => Reply::json(
                        &json!({ "status": if was_seen { "Succeeded" } else { "InProgress" } }),
                    ),
                })
            }
            _ if call.request.method == "GET" => self.look(&id, call),
            _ => self.change(&id, call),
        }
    }
}

impl Arm {
    pub(super) fn new() -> Self {
        let id = format!("{GROUP}/galleries/nodes");
        Self {
            resources: [(id.clone(), json!({ "id": id, "name": "nodes", "location": "westeurope", "properties": { "provisioningState": "Succeeded" } }))].into(),
            ..Self::default()
        }
    }

    pub(crate) fn all(&self, kind: &str) -> Vec<Value> {
        self.resources
            .iter()
            .filter(|(id, _)| id.rsplit('/').nth(1) == Some(kind))
            .map(|(_, it)| it.clone())
            .collect()
    }

    fn look(&self, id: &str, call: &Call) -> Result<Reply, Reply> {
        let has_version = call.query("api-version").or(call.query("page")).is_some();
        require(has_version, 400, "MissingApiVersionParameter")?;
        let (parent, kind) = id.rsplit_once('/').unwrap();
        let items = match kind {
            "usages" => {
                let is_region = REGIONS.iter().any(|(region, _)| parent.ends_with(region));
                require(is_region, 400, "NoRegisteredProviderFound")?;
                Vec::new()
            }
            "instanceView" => {
                let code = format!("ProvisioningState/failed/{}", self.machines.failure.unwrap());
                let status = json!({ "level": "Error", "code": code, "message": "It failed." });
                return Ok(Reply::json(&json!({ "statuses": [status] })));
            }
            "skus" => virtual_machines::sizes(),
            "roleAssignments" => {
                require(!self.hides_roles, 403, "AuthorizationFailed")?;
                let owner =
                    ("/subscriptions/sub".to_owned(), "8e3af657-a8ff-443c-a75c-2fe8c4bcb635");
                let assignment = |(scope, role): &(String, &str)| {
                    let role = format!(
                        "/subscriptions/sub/providers/Microsoft.Authorization/roleDefinitions/{role}"
                    );
                    json!({ "properties": { "scope": scope, "roleDefinitionId": role } })
                };
                self.roles.iter().chain([&owner]).map(assignment).collect()
            }
            "versions" if id.contains("/softdeletedartifacttypes/") => {
                let below = id.replace("/softdeletedartifacttypes/images/artifacts", "/images");
                let deleted = self.soft_deleted.iter().filter(|(id, _)| id.starts_with(&below));
                deleted.map(|(_, version)| json!({ "name": version["name"] })).collect()
            }
            "disks" | "images" | "versions" | "virtualMachines" | "virtualMachineScaleSets" => {
                // A subscription's list spans its groups, but lacks what is inside other resources.
                let in_group =
                    id.replace("/sub/providers/", "/sub/resourceGroups/images/providers/");
                let is_listed =
                    |item: &Value| text(&item["id"]).starts_with(&format!("{in_group}/"));
                self.all(kind).into_iter().filter(is_listed).collect()
            }
            _ if id == NETWORK => return Ok(Reply::json(&virtual_machines::network())),
            _ => return self.resources.get(id).map(Reply::json).ok_or_else(not_found),
        };
        let (items, next) = page(items, call.query("page"));
        let link = next.map(|next| format!("{}{id}?page={next}", call.origin()));
        Ok(Reply::json(&json!({ "value": items, "nextLink": link })))
    }

    fn change(&mut self, id: &str, call: &Call) -> Result<Reply, Reply> {
        let (method, (parent, last)) = (&*call.request.method, id.rsplit_once('/').unwrap());
        let result = match (method, last) {
            ("POST", "retrieveBootDiagnosticsData") => {
                return self.machines.diagnostics(parent, call);
            }
            ("POST", "beginGetAccess") => {
                let state = self.disk_state(parent)?;
                require(
                    text(state).contains("Upload") && call.json["access"] == "Write",
                    409,
                    "OperationNotAllowed",
                )?;
                *state = "ActiveUpload".into();
                json!({ "accessSAS": format!("{}/blob{parent}?sig=secret", call.origin()) })
            }
            ("POST", "endGetAccess") => {
                *self.disk_state(parent)? = "Unattached".into();
                require(is_valid_vhd(&self.vhds[parent]), 400, "InvalidVhd").map(|()| json!({}))?
            }
            ("DELETE", _) => {
                require(
                    !self.disk_state(id).is_ok_and(|it| it == "ActiveUpload"),
                    409,
                    "OperationNotAllowed",
                )?;
                let has_child = self.resources.keys().any(|it| it.starts_with(&format!("{id}/")));
                require(!has_child, 409, "CannotDeleteResource")?;
                self.machines.running.remove(id);
                let gallery = &self.resources[&format!("{GROUP}/galleries/nodes")]["properties"];
                if gallery["softDeletePolicy"]["isSoftDeleteEnabled"] == true
                    && id.contains("/nodes/images/")
                {
                    self.soft_deleted
                        .extend(self.resources.get(id).map(|old| (id.to_owned(), old.clone())));
                }
                self.resources.remove(id).ok_or(Reply::new(204, ""))?
            }
            _ => {
                let resource = self.write(id, call)?;
                self.resources.insert(id.to_owned(), resource.clone());
                resource
            }
        };
        let link = format!("{}/operations/{}", call.origin(), self.operations.len());
        self.operations.push((result, false));
        let mut reply = Reply::new(if method == "PUT" { 201 } else { 202 }, "");
        reply.headers.push(("Azure-AsyncOperation", link.clone()));
        reply
            .headers
            .extend((method != "PUT").then(|| ("Location", format!("{link}?monitor=true"))));
        Ok(reply)
    }

    fn disk_state(&mut self, id: &str) -> Result<&mut Value, Reply> {
        self.resources
            .get_mut(id)
            .and_then(|it| it["properties"].get_mut("diskState"))
            .ok_or_else(not_found)
    }

    /// The resource as a PUT or a PATCH leaves it.
    fn write(&mut self, id: &str, call: &Call) -> Result<Value, Reply> {
        let (mut new, old, now) =
            (call.json.clone(), self.resources.get(id).cloned(), json!(Timestamp::now()));
        match (id.rsplit('/').nth(1).unwrap(), old) {
            ("versions", Some(mut old)) if call.request.method == "PATCH" => {
                require(
                    new["properties"]["storageProfile"] == json!({}),
                    400,
                    "PropertyChangeNotAllowed",
                )?;
                let published = old["properties"]["publishingProfile"]["publishedDate"].take();
                (old["tags"], old["properties"]) = (new["tags"].take(), new["properties"].take());
                new = old;
                publish(&mut new, published)?;
            }
            (_, Some(old)) => return Ok(old),
            ("versions", None) if self.soft_deleted.contains_key(id) => {
                return Ok(self.soft_deleted.remove(id).unwrap());
            }
            ("versions", None) => {
                let definition = id.rsplit_once("/versions/").unwrap().0;
                let definition = self.resources.get(definition).ok_or_else(not_found)?.clone();
                // A definition for Trusted Launch takes no disk as a source.
                let storage = &new["properties"]["storageProfile"];
                let is_trusted = definition.to_string().contains("TrustedLaunchSupported");
                let source =
                    if is_trusted { &storage["source"] } else { &storage["osDiskImage"]["source"] };
                let source = source["id"]
                    .as_str()
                    .ok_or_else(|| Reply::error(400, "InvalidParameter"))?
                    .to_owned();
                require(is_trusted || *self.disk_state(&source)? == "Unattached", 409, "Conflict")?;
                require(!is_trusted || !source.contains("/disks/"), 400, "InvalidParameter")?;
                // A source that is a version has the properties of its definition.
                let kind = &self.resources[source.split("/versions/").next().unwrap()];
                let generation = |it: &Value| it["properties"]["hyperVGeneration"].clone();
                require(generation(&definition) == generation(kind), 409, "Conflict")?;
                let is_managed_image =
                    !source.contains("/disks/") && !source.contains("/versions/");
                require(
                    is_managed_image || features(&definition) == features(kind),
                    409,
                    "Conflict",
                )?;
                self.vhds.insert(id.to_owned(), self.vhds[&source].clone());
                publish(&mut new, now)?;
            }
            ("images", None) if !id.contains("/galleries/") => {
                let disk =
                    text(&new["properties"]["storageProfile"]["osDisk"]["managedDisk"]["id"]);
                require(*self.disk_state(&disk)? == "Unattached", 409, "Conflict")?;
                require(
                    !self.resources[&disk].to_string().contains("Arm64"),
                    409,
                    "OperationNotAllowed",
                )?;
                self.vhds.insert(id.to_owned(), self.vhds[&disk].clone());
            }
            ("images", None) => {
                self.resources.get(id.rsplit_once("/images/").unwrap().0).ok_or_else(not_found)?;
            }
            ("galleries", None) => {
                require(!id.rsplit('/').next().unwrap().contains('-'), 400, "InvalidParameter")?;
            }
            ("disks", None) => {
                let size = new["properties"]["creationData"]["uploadSizeBytes"].as_u64().unwrap();
                require(size % (1 << 20) == 512, 400, "InvalidParameter")?;
                let vhd = tempfile::tempfile_in(scratch()).unwrap();
                vhd.set_len(size).unwrap();
                self.pages.retain(|(disk, ..)| disk != id);
                self.vhds.insert(id.to_owned(), vhd.into());
                (new["properties"]["diskState"], new["properties"]["timeCreated"]) =
                    (json!("ReadyToUpload"), now);
            }
            ("virtualMachines", None) => self.machines.start(id, &new, &self.vhds)?,
            _ => {}
        }
        (new["id"], new["name"]) = (json!(id), json!(id.rsplit('/').next()));
        let has_failed = id.contains("/virtualMachines/") && self.machines.failure.is_some();
        new["properties"]["provisioningState"] =
            if has_failed { "Failed" } else { "Succeeded" }.into();
        Ok(new)
    }

    fn blob(&mut self, disk: &str, call: &Call) -> Result<Reply, Reply> {
        require(*self.disk_state(disk)? == "ActiveUpload", 403, "AuthenticationFailed")?;
        if call.query("comp") == Some("pagelist") {
            require(!self.lacks_page_list, 400, "ApiNotSupportedForAccount")?;
            let written = self.pages.iter().filter(|it| it.0 == disk);
            let ranges = written.map(|(_, start, end)| {
                format!("<PageRange><Start>{start}</Start><End>{end}</End></PageRange>")
            });
            return Ok(Reply::new(
                200,
                format!(
                    "\u{feff}<?xml version=\"1.0\"?><PageList>{}</PageList>",
                    String::from_iter(ranges)
                ),
            ));
        }
        let (request, vhd) = (&call.request, &self.vhds[disk]);
        let (start, end) =
            request.header("x-ms-range").trim_start_matches("bytes=").split_once('-').unwrap();
        let [start, end] = [start, end].map(|it| it.parse::<u64>().unwrap());
        let (length, size) = (request.body.len() as u64, vhd.metadata().unwrap().len());
        require(
            call.query("comp") == Some("page") && request.header("x-ms-page-write") == "update",
            400,
            "InvalidHeaderValue",
        )?;
        require(
            start % 512 == 0 && length % 512 == 0 && start + length == end + 1 && end < size,
            416,
            "InvalidPageRange",
        )?;
        require(length <= 4 << 20, 413, "RequestBodyTooLarge")?;
        require(
            request.header("content-md5") == BASE64_STANDARD.encode(Md5::digest(request.body)),
            400,
            "Md5Mismatch",
        )?;
        vhd.write_all_at(request.body, start).unwrap();
        self.pages.push((disk.to_owned(), start, end));
        Ok(Reply::new(201, ""))
    }
}

/// Whether a disk or a definition declares NVMe, and accelerated networking.
fn features(resource: &Value) -> [bool; 2] {
    let declared = resource["properties"].to_string().to_lowercase();
    let is_accelerated = declared.contains(r#""acceleratednetwork":true"#)
        || declared.contains("isacceleratednetworksupported");
    [declared.contains("nvme"), is_accelerated]
}

/// Whether the file ends with a footer that has its size and a correct checksum.
fn is_valid_vhd(file: &File) -> bool {
    let size = file.metadata().unwrap().len() - 512;
    let mut footer = [0; 512];
    file.read_exact_at(&mut footer, size).unwrap();
    let sum: u32 = footer[..64].iter().chain(&footer[68..]).map(|&byte| u32::from(byte)).sum();
    footer.starts_with(b"conectix")
        && footer[48..56] == size.to_be_bytes()
        && footer[64..68] == (!sum).to_be_bytes()
}

/// Completes a version's publishing profile as Azure does, with the regions' display names.
/// It refuses a profile that lacks the gallery's own region.
fn publish(version: &mut Value, date: Value) -> Result<(), Reply> {
    let profile = &mut version["properties"]["publishingProfile"];
    let mut seen = Vec::new();
    for region in profile["targetRegions"]
        .as_array_mut()
        .ok_or_else(|| Reply::error(400, "InvalidParameter"))?
    {
        let known = REGIONS
            .iter()
            .find(|it| region["name"] == it.0 || region["name"] == it.1)
            .ok_or_else(not_found)?;
        require(!seen.contains(&known.0), 400, "InvalidParameter")?;
        seen.push(known.0);
        (region["name"], region["regionalReplicaCount"]) = (json!(known.1), json!(1));
    }
    profile["publishedDate"] = date;
    require(seen.contains(&"westeurope"), 400, "InvalidParameter")
}
