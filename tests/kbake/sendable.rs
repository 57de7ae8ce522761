//! The libraries' futures that a program can hand to another thread. This only compiles.
//!
//! cargo-semver-checks does not see whether a future is `Send`.

#![expect(dead_code, reason = "nothing here is run")]

use std::path::Path;
use std::sync::Arc;

use kbake_bake::{Hyperkube, Plan, Request};
use kbake_common::progress::Silent;
use kbake_release::ami::{Amis, Pointer, Prune, Publication, Publish};
#[cfg(feature = "rest-cloud")]
use kbake_release::cloud;
use kbake_release::{Link, Marker, Shelf, Upload};

fn is_send(_: impl Send) {}

fn of_stores(link: &Link, upload: &Upload, store: &Shelf, marker: &Marker) {
    is_send(Shelf::open(link, &upload.destination, false));
    is_send(store.read(""));
    is_send(store.put("", "", false, |_| Ok(())));
    is_send(store.mark(marker, false, false));
    is_send(store.inventory(&[]));
}

fn of_amis(
    amis: &Amis,
    publish: &Publish,
    result: &mut Publication,
    pointer: &Pointer,
    rules: &Prune,
) {
    is_send(amis.check_access(publish));
    is_send(amis.check(publish));
    is_send(amis.publish(publish));
    is_send(amis.point(result, pointer));
    is_send(amis.list(&[]));
    is_send(amis.prune(&[], rules));
}

fn of_bakes(request: &Request, plan: Plan) {
    is_send(Plan::new(request, Arc::new(Silent)));
    is_send(plan.lock());
    is_send(plan.run());
    is_send(Hyperkube::plan("", &[], Arc::new(Silent)));
    is_send(kbake_bake::kubeadm_images("", Arc::new(Silent)));
    is_send(kbake_bake::resolve_kubernetes("", Arc::new(Silent)));
    is_send(kbake_bake::Trial::default().run(Path::new(""), &Silent));
}

#[cfg(feature = "rest-cloud")]
fn of_other_clouds(
    images: &cloud::Images,
    publish: &cloud::Publish,
    result: &mut cloud::Publication,
    rules: &Prune,
) {
    is_send(images.check_access());
    is_send(images.publish(publish));
    is_send(images.point(result, false, false));
    is_send(images.test("", None, false));
    is_send(images.list());
    is_send(images.prune(rules));
}
