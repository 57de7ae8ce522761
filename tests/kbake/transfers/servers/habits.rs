//! Registries as they really are: behind caches and proxies, and with what other tools have pushed.

use kbake_common::oci::{self, Descriptor, Layout, Manifest};
use serde_json::json;

use super::mirror;
use crate::support::{Run, folder};
use crate::transfers::rig::kbake;
use crate::transfers::rig::proxy::{Action, Proxy};
use crate::transfers::rig::registry::{Registry, crane};

#[test]
fn sources_are_read_through_a_real_pull_through_cache() {
    let (upstream, to) = (Registry::start(), Registry::start());
    let digest = upstream.seed_index("team/app:1", (1, 1000));
    let cache = Registry::with(|config, _| {
        config["proxy"] = json!({ "remoteurl": format!("http://{}", upstream.host) });
    });
    // Nothing listens at the source's own address.
    let mut command = mirror("127.0.0.1:9", &["team/app:1"], &to.host);
    command.arg(format!("--pull-through=127.0.0.1:9={}", cache.host));
    command.fails(0, &["1 copied"]);
    assert_eq!(to.verified_digest("team/app:1"), digest);
    command.fails(0, &["1 present"]);

    // A cache under a path, as Harbor's and ECR's are. The archive keeps the source's own name.
    let archive = folder();
    let mut command = kbake("mirror");
    command.args(["--image=127.0.0.1:9/app:1", "--to-archive"]).arg(archive.path());
    command.arg(format!("--pull-through=127.0.0.1:9={}/team/", cache.host)).succeeds();
    let found = Layout::open(archive.path()).unwrap().find(&"127.0.0.1:9/app:1".parse().unwrap());
    assert_eq!(found.unwrap().unwrap().digest.to_string(), digest);
    command.arg("--pull-through=127.0.0.1:9=https://127.0.0.1:9").fails(2, &["with no scheme"]);
}

#[test]
fn a_proxy_may_say_that_every_blob_is_empty() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("app:1", &[(1, 100)]);
    let mut uploads = Vec::new();
    let proxy = Proxy::start(&to.host, move |request| {
        if request.is("PUT", "/blobs/") {
            uploads.push(request.target.clone());
        }
        let hex = request.target.rsplit(':').next().unwrap();
        let is_stored = request.is("HEAD", "/blobs/") && uploads.iter().any(|it| it.contains(hex));
        if is_stored { Action::status(200) } else { Action::Pass }
    });
    mirror(&from.host, &["app:1"], &proxy.host).succeeds();
    assert_eq!((to.verified_digest("app:1"), proxy.count("PUT", "/blobs/")), (digest, 2));
}

#[test]
fn an_ordinary_layer_with_a_second_address_is_copied_as_crane_copies_it() {
    let allow_urls = |config: &mut serde_json::Value, _: &std::path::Path| {
        config["validation"] = json!({ "disabled": true });
    };
    let (from, to, files) = (Registry::with(allow_urls), Registry::with(allow_urls), folder());
    let layout = Layout::create(files.path()).unwrap();
    let layer = layout.add(oci::LAYER_GZIP, &b"layer"[..]).unwrap();
    let layer = Descriptor { urls: vec!["http://127.0.0.1:9/layer".into()], ..layer };
    let blob = format!("app@{}", layer.digest);
    let config = layout.add(oci::CONFIG, &b"{}"[..]).unwrap();
    let image = layout.add_json(oci::MANIFEST, &Manifest::new(config, vec![layer])).unwrap();
    layout.set_name(&from.image("app:1").parse().unwrap(), &image).unwrap();
    crane().arg("push").arg(files.path()).arg(from.image("app:1")).succeeds();

    mirror(&from.host, &["app:1"], &to.host).succeeds();
    assert_eq!(crane().args(["blob", &to.image(&blob)]).succeeds(), "layer");
}
