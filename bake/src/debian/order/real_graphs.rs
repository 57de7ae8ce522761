//! The solver and the install order, on the dependencies of real jessie and noble systems.

use std::path::Path;

use kbake_common::architecture::Architecture;

use super::*;
use crate::debian::Package;
use crate::recipe::{Recipe, Variant};

/// Reads an index or a dpkg status file of `../shared/data`, which is not part of the repository.
fn read_index(name: &str) -> Index {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data").join(name);
    let mut text = String::new();
    for paragraph in fs_err::read_to_string(path).unwrap().trim().split("\n\n") {
        if paragraph.contains("Status: deinstall") {
            continue;
        }
        text += &paragraph.replace("Architecture: i386", "Architecture: amd64");
        // A status file does not say where its packages came from.
        if !paragraph.contains("\nSHA256: ") {
            text += &format!("\nFilename: f\nSize: 1\nSHA256: {}", "0".repeat(64));
        }
        text += "\n\n";
    }
    let packages = Package::parse_index(&text, "test", Architecture::Amd64);
    Index::new(packages, Architecture::Amd64)
}

/// Chooses those of the recipe's packages that the index has, and returns the batches.
fn choose(distro: &str, index: &Index) -> Vec<Vec<Pinned>> {
    let mut wanted = Recipe::load(distro, Variant::default()).unwrap().packages;
    wanted.retain(|package| index.best(package).is_some());
    Selection::choose(index, &index.essential(), &wanted).unwrap().batches
}

/// What dpkg would refuse in `batches`. The first is installed with `--force-depends`, so there
/// it is enough that each dependency is in the same batch.
fn unmet_dependencies(index: &Index, batches: &[Vec<Pinned>]) -> Vec<String> {
    let id = |package: &Pinned| {
        let mut versions = index.versions(&package.name).iter().copied();
        versions.find(|&id| index[id].pinned == *package).unwrap()
    };
    let mut unmet = Vec::new();
    let mut configured = BTreeSet::from_iter(batches[0].iter().map(id));
    for batch in batches {
        let unpacked = &configured | &BTreeSet::from_iter(batch.iter().map(id));
        for package in batch {
            let pre_depends = index.relations(id(package), |it| &it.pre_depends).unwrap();
            let depends = index.relations(id(package), |it| &it.depends).unwrap();
            for (needs, present) in [(pre_depends, &configured), (depends, &unpacked)] {
                for alternatives in needs {
                    let mut offers = alternatives.iter().flat_map(|it| index.matching(it));
                    if !offers.any(|offer| present.contains(&offer)) {
                        unmet.push(format!("{} needs {}", package.name, alternatives[0].name));
                    }
                }
            }
        }
        configured = unpacked;
    }
    unmet
}

fn batch_of(name: &str, batches: &[Vec<Pinned>]) -> usize {
    let has_it = |batch: &Vec<Pinned>| batch.iter().any(|package| package.name == name);
    batches.iter().position(has_it).unwrap_or_else(|| panic!("{name} was not chosen"))
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_systems_install_in_an_order_that_dpkg_accepts_on_shared_data() {
    for (distro, file) in [
        ("jessie", "jessie/merged.Packages"),
        ("jessie", "jessie/container.status"),
        ("jessie", "jessie/server.status"),
        ("jessie", "jessie/i386-vm.status"),
        ("noble", "noble/status"),
    ] {
        let index = read_index(file);
        let mut batches = choose(distro, &index);
        assert_eq!(unmet_dependencies(&index, &batches), [""; 0], "{file}");
        assert!(batch_of("libpam-runtime", &batches) < batch_of("systemd", &batches), "{file}");

        batches[1..].reverse();
        assert_ne!(unmet_dependencies(&index, &batches), [""; 0], "{file}, in the wrong order");
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn jessies_index_has_every_package_of_its_recipe_on_shared_data() {
    let index = read_index("jessie/merged.Packages");
    let recipe = Recipe::load("jessie", Variant::default()).unwrap();
    let wanted = [&recipe.packages[..], &[recipe.runtime.package]].concat();
    let batches = Selection::choose(&index, &index.essential(), &wanted).unwrap().batches;
    assert_eq!(unmet_dependencies(&index, &batches), [""; 0]);
    assert!(batch_of("docker-ce", &batches) > batch_of("systemd", &batches));
}
