//! kbake's installed tree against mmdebstrap's for the same packages.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{folder, peer, real_kubernetes};
use crate::support::{Run, host_mirror, kbake, scratch};

const STATUS: &str = "var/lib/dpkg/status";
/// Read whole: dpkg's state, and the names of the owners.
const TEXTS: [&str; 5] =
    [STATUS, "var/lib/dpkg/diversions", "var/lib/dpkg/statoverride", "etc/passwd", "etc/group"];

/// What each path is, with its mode, owners by name, link target and extended attributes.
struct Tree {
    paths: BTreeMap<String, String>,
    texts: BTreeMap<String, String>,
}

impl Tree {
    fn read(tar: &Path) -> Option<Self> {
        let (mut found, mut texts) = (Vec::new(), BTreeMap::new());
        for entry in tar::Archive::new(std::fs::File::open(tar).ok()?).entries_with_seek().ok()? {
            let mut entry = entry.ok()?;
            let path = entry
                .path()
                .ok()?
                .to_str()?
                .trim_start_matches("./")
                .trim_end_matches('/')
                .to_owned();
            let mut attributes = BTreeSet::new();
            for extension in entry.pax_extensions().ok()?.into_iter().flatten().flatten() {
                match extension.key().ok()?.strip_prefix("SCHILY.xattr.") {
                    // An ACL holds a group's number, which depends on the order of installation.
                    Some(name) if name.contains("acl") => attributes.insert(name.to_owned()),
                    Some(name) => {
                        attributes.insert(format!("{name}={:x?}", extension.value_bytes()))
                    }
                    None => false,
                };
            }
            let header = entry.header().clone();
            let kind = match header.entry_type() {
                tar::EntryType::Symlink => {
                    format!("link to {}", entry.link_name().ok()??.display())
                }
                // Which of two hard links comes first is the archiver's choice.
                tar::EntryType::Link | tar::EntryType::Continuous => "Regular".into(),
                other => format!("{other:?}"),
            };
            if TEXTS.contains(&&*path) {
                entry.read_to_string(texts.entry(path.clone()).or_default()).ok()?;
            }
            found.push((path, kind, header, attributes));
        }
        let name = |file: &str, id: u64| {
            let line =
                texts.get(file)?.lines().find(|it| it.split(':').nth(2) == Some(&id.to_string()));
            line?.split(':').next()
        };
        let mut paths = BTreeMap::new();
        for (path, kind, header, attributes) in found {
            let (user, group) =
                (name("etc/passwd", header.uid().ok()?)?, name("etc/group", header.gid().ok()?)?);
            let mode = header.mode().ok()? & 0o7777;
            paths.insert(path, format!("{kind} {mode:o} {user}:{group} {attributes:?}"));
        }
        Some(Self { paths, texts })
    }

    /// One of dpkg's files, as records in any order.
    fn records(&self, file: &str) -> BTreeSet<String> {
        let text = self.texts.get(file).map_or("", String::as_str);
        let lines: Vec<_> = text.lines().collect();
        match file {
            STATUS => text.split("\n\n").map(str::to_owned).collect(),
            "var/lib/dpkg/diversions" => lines.chunks(3).map(|record| record.join(" ")).collect(),
            _ => lines.into_iter().map(str::to_owned).collect(),
        }
    }
}

/// The paths in the table of differences in docs/locks.md. A final `*` stands for anything.
fn explained() -> Vec<String> {
    let manual = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/locks.md");
    let manual = fs_err::read_to_string(manual).unwrap();
    let table = manual.split("## Comparison with mmdebstrap").nth(1).unwrap();
    let cells = table.lines().filter_map(|line| line.strip_prefix("| `")?.split(" | ").next());
    cells
        .flat_map(|cell| cell.split("`, `"))
        .map(|path| path.trim_matches(['`', '/']).into())
        .collect()
}

#[test]
#[ignore = "test-full"]
fn it_differs_from_mmdebstraps_only_as_the_docs_explain() {
    let (_turn, folder) = (turn(), folder());
    let (output, theirs) = (folder.path().join("out"), folder.path().join("mmdebstrap.tar"));
    kbake()
        .args(["image", "--kubernetes"])
        .arg(real_kubernetes())
        .arg("--output")
        .arg(&output)
        .succeeds();
    let lock: Value =
        serde_json::from_slice(&fs_err::read(output.join("kbake.lock")).unwrap()).unwrap();
    peer::mmdebstrap(&lock, &host_mirror::MIRROR, &theirs).succeeds();
    let theirs = Tree::read(&theirs).unwrap();

    // The cache has the tree as it was before Kubernetes went in.
    let status = Baked::open(&output).read(&format!("/{STATUS}"));
    let mut blobs: Vec<_> =
        fs_err::read_dir(scratch().join("cache/v1/blobs")).unwrap().flatten().collect();
    blobs.sort_by_key(|blob| std::cmp::Reverse(blob.metadata().and_then(|it| it.modified()).ok()));
    let large = blobs.iter().filter(|blob| blob.metadata().is_ok_and(|it| it.len() > 400 << 20));
    let ours = large
        .filter_map(|blob| Tree::read(&blob.path()))
        .find(|it| it.texts[STATUS] == status)
        .unwrap();

    for file in &TEXTS[..3] {
        let (ours, theirs) = (ours.records(file), theirs.records(file));
        assert_eq!(&ours ^ &theirs, BTreeSet::new(), "{file}");
    }
    assert!(ours.paths["usr/bin/sudo"].contains("4755 root:root"));
    let all: BTreeSet<_> = ours.paths.keys().chain(theirs.paths.keys()).collect();
    let differing: Vec<_> =
        all.into_iter().filter(|&it| ours.paths.get(it) != theirs.paths.get(it)).collect();
    let covers = |pattern: &str, path: &str| match pattern.strip_suffix('*') {
        Some(start) => path.starts_with(start),
        None => path == pattern,
    };
    let explained = explained();
    let unexplained: String = (differing.iter())
        .filter(|path| !explained.iter().any(|pattern| covers(pattern, path)))
        .map(|&path| {
            format!("/{path}: {:?}, not {:?}\n", ours.paths.get(path), theirs.paths.get(path))
        })
        .collect();
    assert!(unexplained.is_empty(), "{unexplained}");
}
