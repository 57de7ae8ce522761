//! The properties that the fuzzer checks for this folder's parsers.

use std::io::Cursor;

use kbake_common::architecture::Architecture::Amd64;

use super::mirrors::Mirrors;
use super::{Package, Version, Wanted, deb, relation, release};
use crate::cache::Cache;
use crate::unpack;

/// Checks that versions have a total order, without which sorting would panic.
pub(crate) fn versions(text: &str) {
    let mut versions: Vec<_> = text.split(' ').take(8).map(Version::from).collect();
    versions.sort();
    for (index, lower) in versions.iter().enumerate() {
        lower.upstream_release();
        for higher in &versions[index..] {
            assert!(lower <= higher && lower.cmp(higher) == higher.cmp(lower).reverse());
        }
    }
}

pub(crate) fn relations(text: &str) {
    _ = text.parse::<Wanted>();
    for relation in relation::parse(text, Amd64).into_iter().flatten().flatten() {
        let again = relation::parse(&relation.to_string(), Amd64).unwrap();
        assert_eq!(again, [[relation]]);
    }
}

pub(crate) fn paragraphs(text: &str) {
    _ = release::Release::parse(text);
    _ = Package::parse_index(text, "archive", Amd64);
}

/// A package that is accepted must be the same package once it is written again for dpkg.
pub(crate) fn package_file(bytes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let (path, cache) = (folder.path().join("package.deb"), Cache::open(folder.path()).unwrap());
    let import = |bytes: &[u8]| {
        fs_err::write(&path, bytes).unwrap();
        let pinned = deb::import(&cache, &path, Amd64).ok()?.pinned;
        Some((pinned.name, pinned.version, pinned.architecture, pinned.installed_size))
    };
    let (imported, mut inflated) = (import(bytes), Cursor::new(Vec::new()));
    if imported.is_some() && unpack::deb::inflate(&path, &mut inflated).is_ok() {
        assert_eq!(import(inflated.get_ref()), imported);
    }
}

pub(crate) fn sources(text: &str) {
    // With `mirror+file:`, the parser would open any file of this machine that the fuzzer names.
    if text.contains("mirror+file:") {
        return;
    }
    let apt = tempfile::tempdir().unwrap();
    fs_err::create_dir(apt.path().join("sources.list.d")).unwrap();
    for name in ["sources.list", "sources.list.d/host.sources"] {
        fs_err::write(apt.path().join(name), text).unwrap();
    }
    Mirrors::with(&[], &[], apt.path()).unwrap();
}
