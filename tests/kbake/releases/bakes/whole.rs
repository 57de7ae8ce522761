//! A whole release with a real boot, on one machine and then split over several.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::amis::stand_in::StandIn;
use crate::images::bakes::turn;
use crate::images::rig::site::Site;
use crate::images::rig::{debian, real_kubernetes, shell};
use crate::releases::released::of_0_1_0::assert_has_released_keys;
use crate::releases::{Project, ids, list, pod, states, text};
use crate::support::process::{Daemon, wait_for};
use crate::support::{Run, result};
use crate::transfers::rig::minio::{Minio, point_at};
use crate::transfers::rig::proxy::Proxy;
use crate::transfers::rig::registry::{Registry, crane};

const IMAGE: &str = "image-trixie-v1.32.3";
const REGIONS: [&str; 2] = ["eu-west-1", "us-east-1"];
const PARAMETER: &str = "/kbake/trixie/1.32";
const INPUTS: [&str; 4] = ["kbake.toml", "release.lock", "app.yaml", "notes.txt"];

/// The servers, with a record of what reaches the store and the registry.
struct World {
    minio: Minio,
    store: Proxy,
    source: Registry,
    target: Registry,
    registry: Proxy,
    cloud: StandIn,
}

impl World {
    fn start() -> Self {
        let (minio, target) = (Minio::start(), Registry::start());
        let (store, registry) = (Proxy::watching(&minio.host), Proxy::watching(&target.host));
        Self { minio, store, source: Registry::start(), target, registry, cloud: StandIn::start() }
    }

    fn project(&self) -> Project {
        let project = Project::new(&format!(
            "kubernetes = {kubernetes:?}
             [[image]]
             size = '2GiB'
             verify = true
             [verify]
             timeout = '1s'
             [[addons]]
             path = 'app.yaml'
             region = {REGIONS:?}
             registry = '{host}/{{region}}'
             [hyperkube]
             push = '{host}/k8s'
             [upload]
             destination = 's3://bucket/k8s'
             path = 'notes.txt'
             marker = 'stable.txt'
             [ami]
             region = {REGIONS:?}
             ssm-parameter = '/kbake/{{name}}/{{minor}}'",
            kubernetes = real_kubernetes(),
            host = self.registry.host,
        ));
        self.source.seed_index("app:1", (1, 4096));
        project.write("app.yaml", pod(&self.source.image("app:1")));
        project.write("notes.txt", "notes");
        project
    }

    fn release(&self, project: &Project, arguments: &[&str]) -> Command {
        let mut command = project.release(arguments);
        self.cloud.point(point_at(&mut command, &self.store.host));
        command
    }

    fn writes(&self) -> [usize; 3] {
        let count =
            |proxy: &Proxy| proxy.requests(|it| !["GET", "HEAD"].contains(&&*it.method)).len();
        [count(&self.store), count(&self.registry), self.cloud.changes()]
    }

    /// The number of each part of the disk that the store has acknowledged.
    fn parts_sent(&self) -> Vec<String> {
        let parts = self.store.requests(|it| it.is("PUT", "disk.raw?") && it.status == Some(200));
        let number = |target: &str| {
            target.split(['?', '&']).find(|it| it.starts_with("partNumber=")).unwrap().to_owned()
        };
        // An upload begins with a stamp of a few bytes under the number of its last part.
        parts.iter().filter(|part| part.size() > 1 << 20).map(|part| number(&part.target)).collect()
    }

    #[track_caller]
    fn assert_no_pointer(&self) {
        assert_eq!(
            ["stable.txt", "v1.32.3/build.txt"].map(|it| self.minio.get(&format!("k8s/{it}"))),
            [None, None]
        );
        assert_eq!(REGIONS.map(|region| self.cloud.parameter(region, PARAMETER)), [None, None]);
        assert!(!self.target.has("k8s/hyperkube:v1.32.3"));
    }

    /// Checks every entry of `record` with curl, sha256sum, crane and the stand-in cloud's state.
    fn confirm(&self, project: &Project, record: &Value) {
        let fetch = |location: &Value| match text(location).strip_prefix("s3://") {
            Some(key) => format!("curl -sSf --noproxy '*' 'http://{}/{key}'", self.minio.host),
            None => format!("cat '{}'", text(location)),
        };
        for file in list(&record["files"]) {
            let sum = shell(
                &project.path(""),
                &format!("{} | openssl sha256 -r", fetch(&file["locations"][0])),
            );
            assert_eq!(format!("sha256:{}", &sum[..64]), file["digest"], "{file}");
        }
        for marker in list(&record["markers"]) {
            assert_eq!(shell(&project.path(""), &fetch(&marker["locations"][0])), marker["text"]);
        }
        for image in list(&record["containers"]) {
            for name in [&image["name"], &image["pointer"]].into_iter().filter_map(Value::as_str) {
                assert_eq!(crane().args(["digest", name]).succeeds().trim(), image["digest"]);
                crane().args(["validate", "--fast", "--remote", name]).succeeds();
            }
        }
        let disk = list(&record["files"]).find(|file| file["key"] == record["images"][0]["disk"]);
        for ami in list(&record["amis"]) {
            let (region, id) = (text(&ami["region"]), text(&ami["id"]));
            assert_eq!(self.cloud.amis(region), [id]);
            assert_eq!(self.cloud.parameter(region, text(&ami["parameter"])).unwrap(), id);
            assert_eq!(
                [&ami["digest"], &record["images"][0]["digest"]],
                [&disk.unwrap()["digest"]; 2]
            );
        }
        let counts =
            ["images", "markers", "containers", "amis"].map(|it| list(&record[it]).count());
        assert_eq!(counts, [1, 2, 4, 2]);
    }
}

/// The digest of each output, by a name that leaves out the build.
fn digests(record: &Value) -> BTreeMap<String, &str> {
    let names = [("files", "key"), ("containers", "name"), ("amis", "region")];
    let entries =
        names.map(|(kind, name)| list(&record[kind]).map(move |it| (&it[name], &it["digest"])));
    let build = text(&record["build"]);
    entries
        .into_iter()
        .flatten()
        .map(|(name, digest)| (text(name).replace(build, ""), text(digest)))
        .collect()
}

#[test]
#[ignore = "test-full"]
fn a_killed_release_is_completed_and_one_split_into_jobs_gives_the_same_digests() {
    let (_turn, mut world) = (turn(), World::start());
    let project = world.project();
    world.release(&project, &["--plan"]).succeeds();
    assert_eq!(world.writes(), [0; 3]);

    // The timeout of one second makes verify fail, as no guest boots that quickly.
    world.release(&project, &["--only", IMAGE]).fails(1, &["failed verify, and was not published"]);
    assert_eq!(world.writes(), [0; 3]);
    project.edit("'1s'", "'15m'");

    let mut first = Daemon::start(&mut world.release(&project, &[]), &project.path("log"));
    wait_for("some parts of the disk", 2400, || {
        assert_eq!(first.child().try_wait().unwrap(), None);
        world.parts_sent().len() >= 8
    });
    let arrived = world.parts_sent();
    drop(first);
    world.assert_no_pointer();

    // A second verify would fail.
    project.edit("'15m'", "'1s'");
    world.release(&project, &[]).succeeds();
    // Only the parts that were being sent at the kill may be sent twice.
    let again = Vec::from_iter(world.parts_sent().into_iter().filter(|it| arrived.contains(it)));
    assert_eq!(again, arrived);
    let record = project.json("out/release/release.json");
    assert_eq!(record["images"][0]["verified"], true);
    world.confirm(&project, &record);
    assert_has_released_keys(&record);

    let writes = world.writes();
    let third = states(&mut world.release(&project.copy(&INPUTS), &[]), 0);
    assert_eq!(third.iter().filter(|it| it.ends_with(" present")).count(), 5, "{third:?}");
    assert_eq!(world.writes(), writes);

    // Release again into another account, and into a folder, where the disk stays sparse.
    world.cloud = StandIn::start();
    project.edit("verify = true", "verify = false");
    project.edit("s3://bucket/k8s", project.path("shared").to_str().unwrap());
    let plan = result(&mut world.release(&project, &["--plan", "--update=edits"]), 0);
    world.source.seed("app:1", &[(2, 4096)]);
    let mut runners = Vec::from_iter(ids(&plan).into_iter().chain(["finish"]).map(|job| {
        assert_eq!(world.cloud.parameter(REGIONS[0], PARAMETER), None);
        let (runner, mirror) = (project.copy(&INPUTS), Site::start());
        // At another address, where the indexes that the lock came from are gone.
        debian::serve_pool(&mirror);
        let mirrors = ["debian", "debian-security"]
            .map(|it| format!("{it}={}", mirror.url(&format!("/{it}"))));
        let mut command = world.release(&runner, &["--only", job]);
        command.env("KBAKE_CACHE_DIR", runner.path("cache")).env("KBAKE_MIRROR", mirrors.join(" "));
        assert_eq!(states(&mut command, 0), [format!("{job} done")]);
        assert_eq!(mirror.requests("/pool/").is_empty(), ![IMAGE, "hyperkube"].contains(&job));
        runner
    }));
    let split = runners.pop().unwrap().json("out/release/release.json");
    assert_ne!(split["build"], record["build"]);
    assert_eq!(digests(&split), digests(&record));
    world.confirm(&project, &split);
}
