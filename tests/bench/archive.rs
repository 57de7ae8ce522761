//! `kbake mirror` from one archive into another, beside itself on ten times as many images.

use std::path::Path;

use kbake_common::oci::{self, Layout, Manifest};

use crate::cost::{Cost, median, under_time};
use crate::support::{folder, kbake};

/// Ten times the images may cost this many times as much. Work that is quadratic costs a hundred.
const MOST_GROWTH: f64 = 20.0;

pub(crate) fn run() {
    println!("{:<10}{:>9}{:>9}", "images", "seconds", "MB");
    let [small, large] = [200, 2000].map(|images| {
        let source = folder();
        fill(source.path(), images);
        let copy = |_| {
            let (mut command, target) = (kbake(), folder());
            command.args(["mirror", "--from-archive"]).arg(source.path());
            Cost::of(&mut under_time(command.arg("--to-archive").arg(target.path())))
        };
        let cost = median((0..3).map(copy).collect(), |cost| cost.seconds);
        println!("{images:<10}{:>9.2}{:>9.0}", cost.seconds, cost.megabytes);
        cost
    });
    let growth = [large.seconds / small.seconds, large.megabytes / small.megabytes];
    assert!(growth.iter().all(|&times| times < MOST_GROWTH), "time and memory grew by {growth:?}");
}

/// Makes an archive of images that each have a small configuration of their own, and no layer.
fn fill(folder: &Path, images: usize) {
    let layout = Layout::create(folder).unwrap();
    let image = |number: usize| {
        let config = layout.add_json(oci::CONFIG, &number).unwrap();
        let manifest = layout.add_json(oci::MANIFEST, &Manifest::new(config, Vec::new())).unwrap();
        (format!("registry.invalid/app-{number}:1").parse().unwrap(), manifest)
    };
    layout.set_names((0..images).map(image)).unwrap();
}
