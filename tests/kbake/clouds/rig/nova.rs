//! A stand-in for Nova's servers and flavors, Cinder's volumes and Neutron's networks. Its images are in the real Glance.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::openstack::call as send;
use super::server::{Call, Reply, Service, not_found, require};
use super::text;
use crate::images::rig::shell;
use crate::support::Run;
use crate::support::platform;
use crate::support::trial::{Behaviour, Machine, from_base64};

const NETWORK: &str = "11111111-1111-4111-8111-111111111111";
/// The name, memory and disk of each.
const FLAVORS: [(&str, u32, u32); 4] =
    [("big", 8192, 80), ("diskless", 2048, 0), ("small", 2048, 20), ("tiny", 512, 1)];

#[derive(Default)]
pub(crate) struct Nova {
    pub(super) glance: String,
    pub(crate) behaviour: Behaviour,
    pub(crate) servers: BTreeMap<String, (Value, Option<Machine>)>,
    /// The request for each server that was started.
    pub(crate) started: Vec<Value>,
    pub(crate) volumes: Vec<Value>,
    /// Otherwise the project also sees a shared network.
    pub(crate) has_one_network: bool,
    /// No host has room.
    pub(crate) is_full: bool,
}

/// Unpacks the image `id` of the Glance at `host` into `folder`, as `disk.raw`.
pub(super) fn fetch_disk(host: &str, token: &str, id: &str, folder: &Path) {
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--fail",
        "--noproxy",
        "*",
        "--output",
        "image",
        "--header",
        &format!("X-Auth-Token: {token}"),
    ]);
    curl.arg(format!("http://{host}/v2/images/{id}/file")).current_dir(folder).succeeds();
    shell(folder, "qemu-img convert -O raw image disk.raw && rm image");
}

/// Two items after the `marker`, and a link if there are more.
fn page(kind: &str, items: impl Iterator<Item = Value>, call: &Call) -> Reply {
    let mut rest = Vec::from_iter(items.filter(|it| it["id"].as_str() > call.query("marker")));
    let links = Vec::from_iter(
        (rest.len() > 2).then(|| json!({ "rel": "next", "href": "http://inside.test/" })),
    );
    rest.truncate(2);
    Reply::json(&json!({ kind: rest, format!("{kind}_links"): links }))
}

impl Service for Nova {
    const API: &str = "nova";

    fn answer(&mut self, call: &mut Call) -> Result<Reply, Reply> {
        require(!call.request.header("x-auth-token").is_empty(), 401, "Unauthorized")?;
        call.is_described = call.path[0] == "v2.1";
        let path = Vec::from_iter(call.path.iter().map(String::as_str));
        Ok(match (&*call.request.method, &path[..]) {
            ("GET", ["v2.0", "networks"]) => {
                let is_private = call.query("name") == Some("private")
                    || call.query("id") == Some(NETWORK)
                    || call.query("tenant_id").is_some();
                let is_shared = call.query("shared").is_some() && !self.has_one_network;
                let ids = [is_private.then_some(NETWORK), is_shared.then_some("shared")];
                let networks = Vec::from_iter(ids.iter().flatten().map(|id| json!({ "id": id })));
                Reply::json(&json!({ "networks": networks }))
            }
            ("GET", ["v3", "volumes", "detail"]) => {
                page("volumes", self.volumes.iter().cloned(), call)
            }
            ("GET", ["v2.1", "flavors", "detail"]) => {
                let flavor = |(name, ram, disk)| json!({ "id": format!("id-{name}"), "name": name, "ram": ram, "disk": disk, "vcpus": 2 });
                page("flavors", FLAVORS.map(flavor).into_iter(), call)
            }
            ("GET", ["v2.1", "servers", "detail"]) => {
                page("servers", self.servers.values().map(|it| it.0.clone()), call)
            }
            ("POST", ["v2.1", "servers"]) => self.start(call)?,
            ("GET", ["v2.1", "servers", id]) => {
                Reply::json(&json!({ "server": self.servers.get(*id).ok_or_else(not_found)?.0 }))
            }
            ("POST", ["v2.1", "servers", id, "action"]) => {
                let printed = self
                    .servers
                    .get_mut(*id)
                    .ok_or_else(not_found)?
                    .1
                    .as_mut()
                    .and_then(Machine::console);
                Reply::json(
                    &json!({ "output": printed.ok_or_else(|| Reply::error(409, "not ready"))? }),
                )
            }
            ("DELETE", ["v2.1", "servers", id]) => {
                self.servers.remove(*id).map(|_| Reply::new(204, "")).ok_or_else(not_found)?
            }
            _ => not_found(),
        })
    }
}

/// Whether cloud-init would find its user data, given what Nova does with
/// the properties of `image` and the `request`.
fn gets_user_data(image: &Value, request: &Value) -> bool {
    let has_drive = request["config_drive"] == true || image["img_config_drive"] == "mandatory";
    // Only an x86 guest learns from SMBIOS that there is a metadata service.
    image["hw_architecture"] == "x86_64" || has_drive
}

impl Nova {
    fn start(&mut self, call: &Call) -> Result<Reply, Reply> {
        let asked = &call.json["server"];
        require(
            self.has_one_network || asked["networks"][0]["uuid"] == NETWORK,
            409,
            "Multiple possible networks found",
        )?;
        let volume = &asked["block_device_mapping_v2"][0];
        require(
            asked["flavorRef"] != "id-diskless" || !volume.is_null(),
            403,
            "Only volume-backed servers",
        )?;
        let image = text(if volume.is_null() { &asked["imageRef"] } else { &volume["uuid"] });

        let url = format!("http://{}/v2/images/{image}", self.glance);
        let record = send("GET", &url, call.request.header("x-auth-token"), Value::Null);
        let behaviour =
            if gets_user_data(&record, asked) { self.behaviour } else { Behaviour::StaysSilent };
        let flavor = FLAVORS.iter().find(|it| asked["flavorRef"] == format!("id-{}", it.0));
        let gibibytes = volume["volume_size"].as_u64().unwrap_or(flavor.unwrap().2.into());
        require(record["min_disk"].as_u64() <= Some(gibibytes), 400, "Flavor's disk is too small")?;

        let id = format!("server-{}", self.started.len());
        let machine = Machine::start(
            platform::Cloud::OpenStack,
            behaviour,
            &from_base64(&text(&asked["user_data"])),
            |folder| {
                fetch_disk(
                    &self.glance,
                    call.request.header("x-auth-token"),
                    &image,
                    folder.path(),
                );
                shell(folder.path(), &format!("truncate -s {gibibytes}G disk.raw"));
                folder.path().join("disk.raw")
            },
        );
        let mut server = json!({ "id": id, "status": "ACTIVE", "metadata": asked["metadata"], "image": { "id": image } });
        if !volume.is_null() {
            server["image"] = "".into();
        }
        if self.is_full {
            (server["status"], server["fault"]) =
                (json!("ERROR"), json!({ "message": "No valid host was found." }));
        }
        self.started.push(asked.clone());
        self.servers.insert(id.clone(), (server, Some(machine)));
        Ok(Reply::new(202, json!({ "server": { "id": id } }).to_string()))
    }
}
