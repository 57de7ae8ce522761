//! A trial's machine in Nova. The calls are those of its first microversion, which every cloud has.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::reject;
use serde_json::{Value, json};
use url::Url;

use super::settings::OpenStack;
use crate::auth::openstack::{Service, Session};
use crate::cloud::label::Tags;
use crate::cloud::rest::described::{items, text};
use crate::cloud::rest::{await_ready, gibibytes};
use crate::cloud::trial::{Launch, MARK, Machine, Machines};
use crate::net::quote;
use crate::net::rest::{Call, Tolerate};
use crate::setting_names::{FLAVOR, NETWORK};

/// In mebibytes.
const LEAST_MEMORY: u64 = 1024;

pub(super) struct Nova<'a> {
    session: &'a Session,
    flavor: String,
    network: Option<String>,
    /// In gibibytes, for a flavor that has no disk of its own.
    volume: Option<u64>,
    wait: Duration,
}

/// All `servers` or `flavors`.
pub(super) async fn list(session: &Session, kind: &str) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    loop {
        let call = Call::get(session.url(Service::Compute, &[kind, "detail"]).await?);
        let page: Value = session
            .rest
            .json(call.query_if("marker", all.last().map(|it| text(it, "/id"))))
            .await?;
        let listed = items(&page, &format!("/{kind}"));
        all.extend_from_slice(listed);
        if listed.is_empty() || items(&page, &format!("/{kind}_links")).is_empty() {
            return Ok(all);
        }
    }
}

impl<'a> Nova<'a> {
    pub(super) async fn check(
        session: &'a Session,
        settings: &OpenStack,
        tags: &Tags,
    ) -> Result<Self> {
        let (flavors, size) = (list(session, "flavors").await?, gibibytes(tags));
        let flavor = choose_flavor(&flavors, settings.flavor.as_deref(), size)?;
        let volume = (flavor["disk"] == 0).then_some(size + 1);
        let network = choose_network(session, settings.network.as_deref()).await?;
        Ok(Self {
            session,
            flavor: text(flavor, "/id").to_owned(),
            network,
            volume,
            wait: settings.wait,
        })
    }

    async fn url(&self, path: &[&str]) -> Result<Url> {
        self.session.url(Service::Compute, &[&["servers"], path].concat()).await
    }

    async fn server(&self, id: &str) -> Result<Option<Value>> {
        self.session.rest.json(Call::get(self.url(&[id]).await?)).await.tolerate(&[404])
    }
}

fn is_called(thing: &Value, wanted: &str) -> bool {
    thing["id"] == wanted || thing["name"] == wanted
}

fn choose_flavor<'a>(flavors: &'a [Value], wanted: Option<&str>, size: u64) -> Result<&'a Value> {
    let number = |flavor: &Value, field| flavor[field].as_u64().unwrap_or_default();
    let has_room = |it: &&Value| number(it, "disk") == 0 || number(it, "disk") >= size;
    let chosen = match wanted {
        Some(wanted) => flavors.iter().filter(has_room).find(|it| is_called(it, wanted)),
        None => (flavors.iter().filter(has_room))
            .filter(|it| {
                number(it, "ram") >= LEAST_MEMORY && it["OS-FLV-DISABLED:disabled"] != true
            })
            .min_by_key(|it| {
                (
                    number(it, "disk") == 0,
                    number(it, "ram"),
                    number(it, "vcpus"),
                    number(it, "disk"),
                )
            }),
    };
    let Some(chosen) = chosen else {
        let which =
            wanted.map_or_else(|| "with 1 GiB of memory".to_owned(), |it| format!("called {it:?}"));
        reject!("there is no flavor {which} that has room for a disk of {size} GiB";
            "give {FLAVOR} with one that `openstack flavor list` shows");
    };
    Ok(chosen)
}

/// With none, Nova takes the project's only network, or refuses to guess.
async fn choose_network(session: &Session, wanted: Option<&str>) -> Result<Option<String>> {
    let Some(wanted) = wanted else { return Ok(None) };
    let mut ids = Vec::new();
    for field in ["id", "name"] {
        let call =
            Call::get(session.url(Service::Network, &["networks"]).await?).query(field, wanted);
        let listed: Value = session.rest.json(call).await?;
        ids.extend(items(&listed, "/networks").iter().map(|it| text(it, "/id").to_owned()));
    }
    if ids.len() != 1 {
        reject!("{} networks are called {wanted:?}", ids.len(); "give {NETWORK} with an id that `openstack network list` shows");
    }
    Ok(ids.pop())
}

#[async_trait]
impl Machines for Nova<'_> {
    async fn trials(&self) -> Result<Vec<Machine>> {
        let machine = |it: &Value| {
            Some(Machine {
                id: text(it, "/id").to_owned(),
                name: it["metadata"][MARK].as_str()?.to_owned(),
            })
        };
        Ok(list(self.session, "servers").await?.iter().filter_map(machine).collect())
    }

    async fn start(&self, launch: &Launch) -> Result<String> {
        let mut server = json!({
            "name": launch.name,
            "flavorRef": self.flavor,
            "metadata": { MARK: launch.name },
            "user_data": BASE64_STANDARD.encode(&launch.user_data),
            // So the trial does not depend on a route to the metadata service.
            "config_drive": true,
        });
        match self.volume {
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
        let Some(created) = self.session.rest.json::<Value>(call).await.tolerate(&[409])? else {
            reject!("the project has several networks"; "choose one with {NETWORK}");
        };
        Ok(text(&created, "/server/id").to_owned())
    }

    async fn console(&self, id: &str) -> Result<String> {
        let server = self.server(id).await?.context("its machine has been removed")?;
        if text(&server, "/server/status") == "ERROR" {
            bail!(
                "Nova could not start it: {}",
                quote(text(&server, "/server/fault/message"), None)
            );
        }
        let call = Call::post(self.url(&[id, "action"]).await?)
            .json(&json!({ "os-getConsoleOutput": {} }));
        // There is no console until the machine runs.
        let printed = self.session.rest.json::<Value>(call).await.tolerate(&[404, 409])?;
        Ok(text(&printed.unwrap_or_default(), "/output").to_owned())
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.session.rest.send(Call::delete(self.url(&[id]).await?)).await.tolerate(&[404])?;
        // A cloud may keep what was deleted for a while, so that it can be restored.
        let is_gone = |server: Value| text(&server, "/server/status").ends_with("DELETED");
        let look = || async { Ok(self.server(id).await?.is_none_or(is_gone).then_some(())) };
        await_ready(&format!("the removal of {id}"), self.wait, look).await
    }
}
