//! The stand-ins for Google's storage, compute and project policies, behind one address.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::compute::Compute;
use super::gcs::Storage;
use super::server::{Call, Reply, Server, Service, require};
use super::{Bucket, Cloud, text};
use crate::support::trial::Behaviour;

#[derive(Default)]
pub(crate) struct Services {
    pub(crate) storage: Storage,
    pub(crate) compute: Compute,
    /// A role that someone has on the project, besides its owner.
    pub(crate) project_role: Option<&'static str>,
    pub(crate) hides_project_policy: bool,
    /// The `Authorization` header of the last request.
    pub(crate) authorization: String,
}

impl Service for Services {
    const API: &str = "google";

    fn answer(&mut self, call: &mut Call) -> Result<Reply, Reply> {
        self.authorization = call.request.header("authorization").to_owned();
        require(self.authorization.starts_with("Bearer "), 401, "required")?;
        match &*call.path[0] {
            "compute" => self.compute.answer(call, &self.storage),
            "v1" if call.path[1..] == ["projects", "platform:getIamPolicy"] => {
                require(!self.hides_project_policy, 403, "forbidden")?;
                let roles = ["roles/owner"].into_iter().chain(self.project_role);
                let binding = |role| json!({ "role": role, "members": ["user:one@example.com"] });
                let bindings = Vec::from_iter(roles.map(binding));
                Ok(Reply::json(&json!({ "version": 1, "etag": "BwYA", "bindings": bindings })))
            }
            _ => self.storage.answer(call),
        }
    }
}

pub(crate) struct Google(pub(crate) Server<Services>);

fn name(id: &str) -> &str {
    id.strip_prefix("projects/platform/global/images/").unwrap()
}

fn id(name: &String) -> String {
    format!("projects/platform/global/images/{name}")
}

impl Bucket for Google {
    fn start() -> Self {
        Self::new()
    }

    fn url(&self) -> String {
        "gs://releases".into()
    }

    fn store_host(&self) -> String {
        self.host()
    }

    fn point_at_store(&self, command: &mut Command, host: &str) {
        self.point(command, host);
    }

    fn read(&self, name: &str) -> Vec<u8> {
        self.0.state().storage.objects[name].1.clone()
    }

    fn write(&self, name: &str, file: &Path) {
        self.0.state().storage.put(name, json!({}), fs_err::read(file).unwrap());
    }

    fn names(&self) -> Vec<String> {
        self.0.state().storage.objects.keys().cloned().collect()
    }
}

impl Cloud for Google {
    const NAME: &str = "gce";
    const PLACE: &[&str] = &["--project=platform"];
    const PUBLISH: &[&str] = &["--bucket=gs://releases/staging", "--family=nodes"];
    const SHARE: &[&str] = &["--share=group:nodes@example.com"];
    const TRIAL: &[&str] = &["--zone=europe-west4-a"];

    fn new() -> Self {
        Self(Server::start(Services::default()))
    }

    fn host(&self) -> String {
        self.0.host.clone()
    }

    fn point(&self, command: &mut Command, host: &str) {
        command
            .env("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER", format!("http://{host}/"));
        for api in ["compute", "storage"] {
            command.env(
                format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_{}", api.to_uppercase()),
                format!("http://{host}/{api}/v1/"),
            );
        }
    }

    fn behave(&self, behaviour: Behaviour) {
        self.0.state().compute.behaviour = behaviour;
    }

    fn machines(&self) -> (usize, usize) {
        let compute = &self.0.state().compute;
        (compute.instances.len(), compute.started)
    }

    fn occupy(&self, id: &str) {
        let instance = json!({ "name": "own", "zone": "zones/europe-west4-a", "status": "RUNNING", "disks": [{ "initializeParams": { "sourceImage": id } }] });
        self.0.state().compute.instances.insert("own".into(), (instance, None));
    }

    fn images(&self) -> Vec<String> {
        self.0.state().compute.images.keys().map(id).collect()
    }

    fn pointee(&self) -> Option<String> {
        let state = self.0.state();
        let all = state.compute.images.values().map(|it| &it.described);
        let family =
            all.filter(|it| it["family"] == "nodes" && it["deprecated"]["state"] != "DEPRECATED");
        let latest = family
            .max_by_key(|it| text(&it["creationTimestamp"]).parse::<jiff::Timestamp>().unwrap());
        latest.map(|it| id(&text(&it["name"])))
    }

    fn is_shared(&self, id: &str) -> bool {
        self.0.state().compute.images[name(id)].policy["bindings"][0]["role"]
            == "roles/compute.imageUser"
    }

    fn fetch_disk(&self, id: &str, folder: &Path) {
        self.0.state().compute.images[name(id)].unpack(folder);
    }

    fn leftovers(&self) -> usize {
        self.names().len()
    }
}
