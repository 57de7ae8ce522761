//! Azure: real Azurite for blobs, and a stand-in for the rest.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::arm::{Arm, GROUP};
use super::server::Server;
use super::{Bucket, Cloud, text, virtual_machines};
use crate::support::process::{Daemon, free_port, wait_for};
use crate::support::trial::Behaviour;
use crate::support::{Run, folder, tools};
use crate::transfers::rig::without_settings;

pub(crate) const KEY: &str = "YS1rZXktZm9yLXRlc3Rz";

/// The container `releases` of the account `account`.
pub(crate) struct Azurite {
    _daemon: Daemon,
    host: String,
    home: TempDir,
}

fn connection_string(host: &str) -> String {
    format!(
        "DefaultEndpointsProtocol=http;AccountName=account;AccountKey={KEY};BlobEndpoint=http://{host}/account;"
    )
}

impl Azurite {
    /// Runs `code` with Azure's own client for the container as `container`.
    pub(crate) fn client(&self, code: &str) -> Command {
        let start = "import sys; from azure.storage.blob import *; container = ContainerClient.from_connection_string(sys.argv[1], 'releases')";
        let mut python = Command::new(tools().join("clouds/venv/bin/python"));
        without_settings(&mut python).args([
            "-c",
            &format!("{start}; {code}"),
            &connection_string(&self.host),
        ]);
        python
    }
}

impl Bucket for Azurite {
    fn start() -> Self {
        let (home, port) = (folder(), free_port().to_string());
        let mut server = Command::new(tools().join("clouds/npm/node_modules/.bin/azurite-blob"));
        without_settings(&mut server).env("AZURITE_ACCOUNTS", format!("account:{KEY}"));
        server.args([
            "--disableTelemetry",
            "--skipApiVersionCheck",
            "--blobHost",
            "127.0.0.1",
            "--blobPort",
            &port,
        ]);
        let daemon = Daemon::start(server.current_dir(home.path()), &home.path().join("log"));
        wait_for("Azurite", 120, || daemon.log().contains("successfully"));
        let azurite = Self { _daemon: daemon, host: format!("127.0.0.1:{port}"), home };
        azurite.client("container.create_container()").succeeds();
        azurite
    }

    fn url(&self) -> String {
        "az://releases".into()
    }

    fn store_host(&self) -> String {
        self.host.clone()
    }

    fn point_at_store(&self, command: &mut Command, host: &str) {
        command.env("AZURE_STORAGE_CONNECTION_STRING", connection_string(host));
    }

    fn read(&self, name: &str) -> Vec<u8> {
        let file = self.home.path().join("download");
        self.client(
            "open(sys.argv[3], 'wb').write(container.download_blob(sys.argv[2]).readall())",
        )
        .arg(name)
        .arg(&file)
        .succeeds();
        fs_err::read(file).unwrap()
    }

    fn write(&self, name: &str, file: &Path) {
        self.client("container.upload_blob(sys.argv[2], open(sys.argv[3], 'rb'))")
            .arg(name)
            .arg(file)
            .succeeds();
    }

    fn names(&self) -> Vec<String> {
        self.client("[print(name) for name in container.list_blob_names()]")
            .succeeds()
            .lines()
            .map(str::to_owned)
            .collect()
    }
}

pub(crate) struct Azure(pub(crate) Server<Arm>);

impl Azure {
    /// The id of the version that `latest` resolves to in the region with this display name.
    pub(crate) fn latest_in(&self, region: &str) -> Option<String> {
        let numbers = |version: &Value| {
            Vec::from_iter(text(&version["name"]).split('.').map(|it| it.parse::<i32>().unwrap()))
        };
        let is_included = |version: &Value| {
            let profile = &version["properties"]["publishingProfile"];
            let mut targets = profile["targetRegions"].as_array().unwrap().iter();
            profile["excludeFromLatest"] != true
                && targets.any(|it| it["name"] == region && it["excludeFromLatest"] != true)
        };
        let versions = self.0.state().all("versions").into_iter();
        versions.filter(is_included).max_by_key(numbers).map(|version| text(&version["id"]))
    }
}

impl Cloud for Azure {
    const NAME: &str = "azure";
    const PLACE: &[&str] = &["--subscription=sub", "--resource-group=images", "--gallery=nodes"];
    const PUBLISH: &[&str] = &[];
    const SHARE: &[&str] = &["--region=westus2,West Europe"];
    const TRIAL: &[&str] = &[
        "--subnet=/subscriptions/sub/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/one/subnets/two",
    ];

    fn new() -> Self {
        Self(Server::start(Arm::new()))
    }

    fn host(&self) -> String {
        self.0.host.clone()
    }

    fn point(&self, command: &mut Command, host: &str) {
        command.env("AZURE_RESOURCE_MANAGER_ENDPOINT", format!("http://{host}"));
        command.env("IDENTITY_ENDPOINT", format!("http://{}/identity", self.0.host));
    }

    fn behave(&self, behaviour: Behaviour) {
        self.0.state().machines.behaviour = behaviour;
    }

    fn machines(&self) -> (usize, usize) {
        let arm = self.0.state();
        (arm.all("virtualMachines").len(), arm.machines.started)
    }

    /// The machine names the definition, as one does that was started from `latest`.
    fn occupy(&self, id: &str) {
        let ((definition, version), own) =
            (id.split_once("/versions/").unwrap(), format!("{GROUP}/virtualMachines/own"));
        let image = json!({ "id": definition.to_uppercase(), "exactVersion": version });
        let machine = json!({ "id": own, "name": "own", "location": "westeurope", "properties": { "provisioningState": "Succeeded", "storageProfile": { "imageReference": image } } });
        self.0.state().resources.insert(own, machine);
    }

    fn images(&self) -> Vec<String> {
        self.0.state().all("versions").iter().map(|it| text(&it["id"])).collect()
    }

    fn pointee(&self) -> Option<String> {
        self.latest_in("West Europe")
    }

    fn is_shared(&self, id: &str) -> bool {
        self.0.state().resources[id]["properties"]["publishingProfile"]["targetRegions"][1]["name"]
            == "West US 2"
    }

    fn fetch_disk(&self, id: &str, folder: &Path) {
        virtual_machines::unpack(&self.0.state().vhds[id], folder);
    }

    fn leftovers(&self) -> usize {
        self.0
            .state()
            .resources
            .keys()
            .filter(|id| id.replace('_', "-").contains("/kbake-upload-"))
            .count()
    }
}
