//! The server for a trial in Nova. It uses only Nova's first microversion, which every cloud has.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::reject;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::paging;
use super::settings::OpenStack;
use crate::auth::openstack::{Service, Session};
use crate::cloud::label::{Tags, gibibytes};
use crate::cloud::trial::{Launch, MARK, Machine, Machines};
use crate::net::quote;
use crate::net::rest::{Call, Tolerate};
use crate::setting_names::{FLAVOR, NETWORK};
use crate::wait::await_ready;

const LEAST_MEMORY_MIB: u64 = 1024;

pub(super) struct Nova<'a> {
    session: &'a Session,
    flavor: String,
    network: Option<String>,
    /// The size of the boot volume, if the flavor has no disk of its own.
    volume_gib: Option<u64>,
    wait: Duration,
}

#[derive(Deserialize)]
pub(super) struct Server {
    pub(super) id: String,
    pub(super) image: BootSource,
    status: String,
    metadata: Tags,
    fault: Option<ServerFault>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum BootSource {
    Image {
        id: String,
    },
    /// For a server that boots from a volume, Nova gives an empty string in place of the image.
    Volume(#[expect(dead_code, reason = "only its type matters")] String),
}

#[derive(Deserialize)]
struct ServerFault {
    message: String,
}

/// Nova wraps a single server in an object.
#[derive(Deserialize)]
struct Wrapped<T> {
    server: T,
}

#[derive(Deserialize)]
struct Identified {
    id: String,
}

#[derive(Deserialize)]
struct Flavor {
    id: String,
    name: String,
    ram: u64,
    vcpus: u64,
    /// In gibibytes. It is 0 for a flavor that must boot from a volume.
    disk: u64,
    #[serde(default, rename = "OS-FLV-DISABLED:disabled")]
    disabled: bool,
}

#[derive(Deserialize)]
struct Networks {
    networks: Vec<Identified>,
}

#[derive(Deserialize)]
struct ConsoleOutput {
    output: Option<String>,
}

/// All servers of the project.
pub(super) async fn servers(session: &Session) -> Result<Vec<Server>> {
    paging::list(session, Service::Compute, "servers", |server: &Server| &server.id).await
}

impl<'a> Nova<'a> {
    /// Chooses a flavor and a network for an image with these `tags`, or fails if there is none.
    pub(super) async fn check(
        session: &'a Session,
        settings: &OpenStack,
        tags: &Tags,
    ) -> Result<Self> {
        let image_gib = gibibytes(tags);
        let flavors = paging::list(session, Service::Compute, "flavors", |it: &Flavor| &it.id);
        let flavor = choose_flavor(flavors.await?, settings.flavor.as_deref(), image_gib)?;
        Ok(Self {
            session,
            volume_gib: (flavor.disk == 0).then_some(image_gib + 1),
            flavor: flavor.id,
            network: choose_network(session, settings.network.as_deref()).await?,
            wait: settings.wait,
        })
    }

    /// The URL of `path` below `/servers`.
    async fn url(&self, path: &[&str]) -> Result<Url> {
        self.session.url(Service::Compute, &[&["servers"], path].concat()).await
    }

    async fn server(&self, id: &str) -> Result<Option<Server>> {
        let found = self.session.rest.json(Call::get(self.url(&[id]).await?)).await;
        Ok(found.tolerate(&[404])?.map(|Wrapped { server }| server))
    }
}

/// The flavor that is `wanted`, or else the smallest, preferring those with a disk of their own.
fn choose_flavor(flavors: Vec<Flavor>, wanted: Option<&str>, image_gib: u64) -> Result<Flavor> {
    let mut roomy =
        flavors.into_iter().filter(|flavor| flavor.disk == 0 || flavor.disk >= image_gib);
    let chosen = match wanted {
        Some(wanted) => roomy.find(|flavor| flavor.id == wanted || flavor.name == wanted),
        None => roomy
            .filter(|flavor| flavor.ram >= LEAST_MEMORY_MIB && !flavor.disabled)
            .min_by_key(|flavor| (flavor.disk == 0, flavor.ram, flavor.vcpus, flavor.disk)),
    };
    let Some(chosen) = chosen else {
        let which = match wanted {
            Some(wanted) => format!("called {wanted:?}"),
            None => format!("with {LEAST_MEMORY_MIB} MiB of memory"),
        };
        reject!("there is no flavor {which} that has room for a disk of {image_gib} GiB";
            "give {FLAVOR} with one that `openstack flavor list` shows");
    };
    Ok(chosen)
}

/// The id of the network that is `wanted`, or else of the only one that Nova would choose from.
/// Returns `None` in a region without Neutron, where Nova decides.
async fn choose_network(session: &Session, wanted: Option<&str>) -> Result<Option<String>> {
    let project = session.project().await?;
    let filters = match wanted {
        Some(wanted) => [("id", wanted), ("name", wanted)],
        None if session.find(Service::Network).await?.is_none() => return Ok(None),
        None => [("tenant_id", &*project), ("shared", "true")],
    };
    let mut ids = BTreeSet::new();
    for (field, value) in filters {
        let url = session.url(Service::Network, &["networks"]).await?;
        let Networks { networks } = session.rest.json(Call::get(url).query(field, value)).await?;
        ids.extend(networks.into_iter().map(|network| network.id));
    }
    if ids.len() != 1 {
        let which = match wanted {
            Some(wanted) => format!("are called {wanted:?}"),
            None => "are available to the project".to_owned(),
        };
        reject!("{} networks {which}, and the trial's machine needs exactly one", ids.len();
            "give {NETWORK} with an id that `openstack network list` shows");
    }
    Ok(ids.pop_first())
}

#[async_trait]
impl Machines for Nova<'_> {
    async fn trials(&self) -> Result<Vec<Machine>> {
        let as_trial = |mut server: Server| {
            Some(Machine { name: server.metadata.remove(MARK)?, id: server.id })
        };
        Ok(servers(self.session).await?.into_iter().filter_map(as_trial).collect())
    }

    /// The request asks for no config drive, because a user's would not. An image that needs one
    /// must say so in its own properties, or it fails the trial as it would fail for users.
    async fn start(&self, launch: &Launch) -> Result<String> {
        let mut server = json!({
            "name": launch.name,
            "flavorRef": self.flavor,
            "metadata": { MARK: launch.name },
            "user_data": BASE64_STANDARD.encode(&launch.user_data),
        });
        match self.volume_gib {
            None => server["imageRef"] = launch.image.as_str().into(),
            Some(size) => {
                server["block_device_mapping_v2"] = json!([{
                    "boot_index": 0, "source_type": "image", "uuid": launch.image,
                    "destination_type": "volume", "volume_size": size, "delete_on_termination": true,
                }]);
            }
        }
        if let Some(network) = &self.network {
            server["networks"] = json!([{ "uuid": network }]);
        }
        let call = Call::post(self.url(&[]).await?).json(&json!({ "server": server }));
        Ok(self.session.rest.json::<Wrapped<Identified>>(call).await?.server.id)
    }

    async fn console(&self, id: &str) -> Result<String> {
        let server = self.server(id).await?.context("the trial's machine has been deleted")?;
        if server.status == "ERROR" {
            let reason = server.fault.as_ref().map_or("it gave no reason", |fault| &fault.message);
            bail!("Nova could not start the trial's machine: {}", quote(reason, None));
        }
        let call = Call::post(self.url(&[id, "action"]).await?)
            .json(&json!({ "os-getConsoleOutput": {} }));
        // Nova answers 404 or 409 until the server is running.
        let reply = self.session.rest.json::<ConsoleOutput>(call).await.tolerate(&[404, 409])?;
        Ok(reply.and_then(|reply| reply.output).unwrap_or_default())
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.session.rest.send(Call::delete(self.url(&[id]).await?)).await.tolerate(&[404])?;
        // A cloud may keep a server as SOFT_DELETED for a while, so that it can be restored.
        let is_deleted = |server: Server| server.status.ends_with("DELETED");
        let poll = || async { Ok(self.server(id).await?.is_none_or(is_deleted).then_some(())) };
        await_ready(&format!("the deletion of the server {id}"), self.wait, poll).await
    }
}
