//! In the place of `bake`'s module of this name.

#[path = "../../../bake/src/debian/deb.rs"]
mod deb;
#[path = "../../../bake/src/debian/mirrors.rs"]
mod mirrors;
#[path = "../../../bake/src/debian/package.rs"]
mod package;
#[path = "../../../bake/src/debian/relation.rs"]
mod relation;
#[path = "../../../bake/src/debian/release.rs"]
mod release;
#[path = "../../../bake/src/debian/version.rs"]
mod version;

use std::io::Cursor;

use kbake_common::image::Architecture::Amd64;

use self::package::{Package, Wanted};
use self::version::Version;
use crate::fetch::Cache;
use crate::recipe::Recipe;
use crate::settings::Settings;
use crate::surroundings::{folder, write};

/// The order must be total, or sorting panics.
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
    let import = |bytes: &[u8]| deb::import(&Cache, &write(Cache::FILE, bytes), Amd64);
    let (imported, mut inflated) = (import(bytes), Cursor::new(Vec::new()));
    if let (Ok(package), Ok(())) =
        (imported, deb::inflate(&folder().join(Cache::FILE), &mut inflated))
    {
        assert_eq!(import(inflated.get_ref()).unwrap().pinned, package.pinned);
    }
}

pub(crate) fn sources(text: &str) {
    // This would have it open whichever of the machine's files the fuzzer thinks of.
    if text.contains("mirror+file:") {
        return;
    }
    write("sources.list", text);
    write("host.sources", text);
    let settings = Settings { apt_folder: folder().to_owned(), mirrors: Vec::new() };
    mirrors::Mirrors::new(&settings, &[], &Recipe::default()).unwrap();
}
