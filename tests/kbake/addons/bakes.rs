//! A chart as the list of what a real bake preloads.

use super::charts::project;
use super::with_tools;
use crate::images::bakes::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{containers, folder, real_kubernetes};
use crate::support::{Run, kbake, write};

#[test]
fn a_node_holds_a_charts_images_and_its_hooks_under_their_new_names() {
    let (_turn, project, output) = (turn(), project(), folder());
    let names = ["quay.io/a/app:1.0.0", "quay.io/a/pre-install:1", "quay.io/a/pre-delete:1"];
    write(project.path().join("images.tar.gz"), containers::docker_archive(&names));

    let mut bake = kbake();
    with_tools(&mut bake, &["helm-4"], project.path()).current_dir(&project);
    bake.args(["image", "--preload=./chart", "--preload=images.tar.gz", "--registry=r.io"]);
    bake.arg("--kubernetes").arg(real_kubernetes()).arg("--output").arg(output.path()).succeeds();

    let list = Baked::open(output.path()).read("/var/lib/kbake/images/list");
    for name in names {
        assert!(list.contains(&format!("{name} {}\n", name.replace("quay.io", "r.io"))), "{list}");
    }
}
