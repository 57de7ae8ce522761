//! Gives each test its own project in real Keystone, Glance and Swift servers, which all tests share.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::nova::{self, Nova};
use super::server::Server;
use super::{Bucket, Cloud, text};
use crate::support::process::{free_port, wait_for};
use crate::support::trial::Behaviour;
use crate::support::{NOWHERE, Run, folder, scratch, tools, write};
use crate::transfers::rig::without_settings;

pub(crate) const PASSWORD: &str = "0123 #sec:ret";

struct Servers {
    /// The script ends the servers when its input closes, however the tests end.
    _script: Child,
    keystone: String,
    glance: String,
    swift: String,
    admin: String,
}

fn curl(method: &str, url: &str, token: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail-with-body", "--noproxy", "*", "--request", method, url]);
    curl.args(["--header", &format!("X-Auth-Token: {token}")]);
    curl
}

/// A call that must succeed.
pub(crate) fn call(method: &str, url: &str, token: &str, body: Value) -> Value {
    let body =
        if body.is_null() { Vec::new() } else { vec!["--json".to_owned(), body.to_string()] };
    serde_json::from_str(&curl(method, url, token).args(body).succeeds()).unwrap_or_default()
}

fn log_in(keystone: &str, user: Value, project: Value) -> String {
    let auth = json!({ "identity": { "methods": ["password"], "password": { "user": user } }, "scope": { "project": project } });
    let mut curl = curl("POST", &format!("{keystone}/auth/tokens"), "");
    curl.args(["--json", &json!({ "auth": auth }).to_string(), "--output", "/dev/null"]);
    curl.args(["--write-out", "%header{x-subject-token}"]).succeeds()
}

static SERVERS: LazyLock<Servers> = LazyLock::new(|| {
    let (home, ports) = (scratch().join("openstack"), [(); 6].map(|()| free_port().to_string()));
    _ = fs_err::remove_dir_all(&home);
    let log = std::fs::File::create(write(home.join("start.log"), "")).unwrap();
    let mut start =
        Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clouds/openstack"));
    without_settings(&mut start).arg(&home).args(&ports).stdin(Stdio::piped());
    let mut script = start.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    for port in &ports {
        wait_for("OpenStack", 600, || {
            assert_eq!(script.try_wait().unwrap(), None, "see the logs in {}", home.display());
            std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_ok()
        });
    }
    let [keystone, glance, swift, ..] = ports.map(|port| format!("127.0.0.1:{port}"));
    let (keystone, domain) = (format!("http://{keystone}/v3"), json!({ "id": "default" }));
    let user = json!({ "name": "admin", "password": "admin", "domain": domain });
    let admin = log_in(&keystone, user, json!({ "name": "admin", "domain": domain }));
    let servers = Servers { _script: script, keystone, glance, swift, admin };
    servers.fill_catalog();
    servers
});

impl Servers {
    /// Creates a resource of this `kind` in Keystone, and returns its id.
    fn create(&self, kind: &str, thing: Value) -> String {
        text(
            &call(
                "POST",
                &format!("{}/{kind}s", self.keystone),
                &self.admin,
                json!({ kind: thing }),
            )[kind]["id"],
        )
    }

    /// Of each service's addresses, only north's public one and south's internal one work.
    fn fill_catalog(&self) {
        self.create("region", json!({ "id": "south" }));
        let swift = format!("http://{}/v1/AUTH_$(project_id)s", self.swift);
        for (kind, url) in
            [("image", &*format!("http://{}", self.glance)), ("object-store", &swift)]
        {
            let service = self.create("service", json!({ "type": kind, "name": kind }));
            let addresses = [
                ("south", "public", NOWHERE),
                ("north", "internal", NOWHERE),
                ("north", "public", url),
                ("south", "internal", url),
            ];
            for (region, interface, url) in addresses {
                self.create("endpoint", json!({ "service_id": service, "region_id": region, "interface": interface, "url": url }));
            }
        }
    }
}

/// The project `nodes` and its user `baker`, in a domain of their own.
pub(crate) struct OpenStack {
    pub(crate) domain: String,
    pub(crate) project: String,
    pub(crate) user: String,
    pub(crate) token: String,
    pub(crate) nova: Server<Nova>,
    home: TempDir,
}

impl OpenStack {
    pub(crate) fn keystone(&self) -> &'static str {
        &SERVERS.keystone
    }

    pub(crate) fn glance(&self, method: &str, path: &str, body: Value) -> Value {
        call(method, &format!("http://{}/v2/images{path}", SERVERS.glance), &self.token, body)
    }

    /// Uploads `file` as the data of the image `id`.
    pub(crate) fn upload_image(&self, id: &str, file: &Path) {
        let url = format!("http://{}/v2/images/{id}/file", SERVERS.glance);
        let mut put = curl("PUT", &url, &self.token);
        put.args(["--header", "Content-Type: application/octet-stream", "--upload-file"]);
        put.arg(file).succeeds();
    }

    /// The project's entry in `clouds.yaml`.
    pub(crate) fn entry(&self) -> Value {
        let auth = json!({
            "auth_url": self.keystone(), "username": "baker", "password": PASSWORD, "project_name": "nodes",
            "user_domain_name": self.domain, "project_domain_name": self.domain,
        });
        json!({ "auth": auth, "region_name": "north" })
    }

    /// Gives `command` a `clouds.yaml` whose only cloud is `entry`.
    pub(crate) fn configure<'a>(&self, command: &'a mut Command, entry: &Value) -> &'a mut Command {
        let (file, path) =
            tempfile::NamedTempFile::new_in(self.home.path()).unwrap().keep().unwrap();
        serde_json::to_writer(file, &json!({ "clouds": { "lab": entry } })).unwrap();
        command.env("OS_CLIENT_CONFIG_FILE", path).env("OS_CLOUD", "lab")
    }

    /// OpenStack's own client.
    pub(crate) fn client(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(tools().join("openstack/venv/bin/openstack"));
        self.configure(without_settings(&mut command), &self.entry()).args(arguments);
        command
    }

    fn container(&self, host: &str) -> String {
        format!("http://{host}/v1/AUTH_{}", self.project)
    }

    /// The project's images that a user's `query` finds.
    pub(crate) fn ids(&self, query: &str) -> Vec<String> {
        let (mut ids, mut path) = (Vec::new(), Some(query.to_owned()));
        while let Some(next) = path {
            let page = self.glance("GET", &next, Value::Null);
            let own =
                page["images"].as_array().unwrap().iter().filter(|it| it["owner"] == *self.project);
            ids.extend(own.map(|it| text(&it["id"])));
            path = page["next"].as_str().map(|it| it.trim_start_matches("/v2/images").to_owned());
        }
        ids
    }

    fn download(&self) -> PathBuf {
        self.home.path().join("download")
    }
}

impl Bucket for OpenStack {
    fn start() -> Self {
        let cloud = Self::new();
        call(
            "PUT",
            &format!("{}/releases", cloud.container(&SERVERS.swift)),
            &cloud.token,
            json!({}),
        );
        cloud
    }

    fn url(&self) -> String {
        "swift://releases".into()
    }

    fn store_host(&self) -> String {
        SERVERS.swift.clone()
    }

    fn point_at_store(&self, command: &mut Command, host: &str) {
        let mut entry = self.entry();
        if host != SERVERS.swift {
            entry["object_store_endpoint_override"] = self.container(host).into();
        }
        self.configure(command, &entry);
    }

    fn read(&self, name: &str) -> Vec<u8> {
        self.client(&["object", "save", "releases", name, "--file"])
            .arg(self.download())
            .succeeds();
        fs_err::read(self.download()).unwrap()
    }

    fn write(&self, name: &str, file: &Path) {
        self.client(&["object", "create", "--name", name, "releases"]).arg(file).succeeds();
    }

    fn names(&self) -> Vec<String> {
        let url = format!("{}/releases?format=json", self.container(&SERVERS.swift));
        call("GET", &url, &self.token, Value::Null)
            .as_array()
            .unwrap()
            .iter()
            .map(|it| text(&it["name"]))
            .collect()
    }
}

impl Cloud for OpenStack {
    const NAME: &str = "openstack";
    const PLACE: &[&str] = &[];
    const PUBLISH: &[&str] = &["--pointer=nodes: v1.32 & up"];
    const SHARE: &[&str] = &["--share=0123456789abcdef0123456789abcdef"];
    const TRIAL: &[&str] = &["--network=private"];

    fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let (servers, domain) = (&*SERVERS, format!("domain-{}", COUNT.fetch_add(1, Relaxed)));
        let domain_id = servers.create("domain", json!({ "name": domain }));
        let project = servers.create("project", json!({ "name": "nodes", "domain_id": domain_id }));
        let user = servers.create(
            "user",
            json!({ "name": "baker", "password": PASSWORD, "domain_id": domain_id }),
        );
        let keystone = &servers.keystone;
        let role = text(
            &call("GET", &format!("{keystone}/roles?name=member"), &servers.admin, Value::Null)["roles"]
                [0]["id"],
        );
        call(
            "PUT",
            &format!("{keystone}/projects/{project}/users/{user}/roles/{role}"),
            &servers.admin,
            Value::Null,
        );

        let token =
            log_in(keystone, json!({ "id": user, "password": PASSWORD }), json!({ "id": project }));
        let nova = Server::start(Nova { glance: servers.glance.clone(), ..Nova::default() });
        Self { domain, project, user, token, nova, home: folder() }
    }

    fn host(&self) -> String {
        SERVERS.glance.clone()
    }

    fn point(&self, command: &mut Command, host: &str) {
        let mut entry = self.entry();
        entry["image_endpoint_override"] = format!("http://{host}").into();
        for service in ["block_storage", "compute", "network"] {
            entry[format!("{service}_endpoint_override")] =
                format!("http://{}", self.nova.host).into();
        }
        self.configure(command, &entry);
    }

    fn behave(&self, behaviour: Behaviour) {
        self.nova.state().behaviour = behaviour;
    }

    fn machines(&self) -> (usize, usize) {
        let nova = self.nova.state();
        (nova.servers.len(), nova.started.len())
    }

    fn occupy(&self, id: &str) {
        // One that boots from a volume has an empty string in place of its image.
        for (name, image) in [("a", json!("")), ("b", json!("")), ("own", json!({ "id": id }))] {
            self.nova.state().servers.insert(
                name.into(),
                (json!({ "id": name, "status": "ACTIVE", "metadata": {}, "image": image }), None),
            );
        }
    }

    fn images(&self) -> Vec<String> {
        [self.ids(""), self.ids("?os_hidden=true")].concat()
    }

    fn pointee(&self) -> Option<String> {
        let mut tagged = self.ids("?tag=nodes%3A%20v1.32%20%26%20up");
        assert!(tagged.len() <= 1, "{tagged:?}");
        tagged.pop()
    }

    fn is_shared(&self, id: &str) -> bool {
        self.glance("GET", &format!("/{id}"), Value::Null)["visibility"] != "private"
            && self.glance("GET", &format!("/{id}/members"), Value::Null)["members"] != json!([])
    }

    fn fetch_disk(&self, id: &str, folder: &Path) {
        nova::fetch_disk(&SERVERS.glance, &self.token, id, folder);
    }

    fn leftovers(&self) -> usize {
        self.ids("?status=in:queued,saving").len()
    }
}
