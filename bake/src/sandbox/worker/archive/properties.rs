//! Whatever tree an install leaves, the cache gives back that tree.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, FileTypeExt, lchown, symlink};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use kbake_common::digest::Digest;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Debug, Clone)]
enum Shape {
    Folder,
    /// Some bytes, between two holes.
    File(u64, Vec<u8>, u64),
    Symlink(String),
    /// Another name for the last file that is no folder.
    HardLink,
    Pipe,
    Socket,
}

#[derive(Debug, Clone)]
struct Item {
    name: Vec<u8>,
    shape: Shape,
    mode: u32,
    owner: u32,
    time: i64,
    xattr: Option<Vec<u8>>,
}

fn item() -> impl Strategy<Value = Item> {
    let hole = || prop_oneof![Just(0), 0..600_000u64];
    let shape = prop_oneof![
        Just(Shape::Folder),
        (hole(), vec(any::<u8>(), 0..99), hole()).prop_map(|(a, b, c)| Shape::File(a, b, c)),
        "[a./]{1,120}|/[a-z]{100,300}".prop_map(Shape::Symlink),
        Just(Shape::HardLink),
        Just(Shape::Pipe),
        Just(Shape::Socket),
    ];
    let name = vec((1..=255u8).prop_filter("a slash", |byte| *byte != b'/'), 3..200);
    let owner = prop_oneof![0..3u32, 65_530..65_540u32, Just(4_000_000)];
    let xattr = prop::option::of(vec(prop_oneof![Just(b'\n'), any::<u8>()], 0..20));
    (name, shape, 0..0o10000u32, owner, 0..1i64 << 33, xattr).prop_map(
        |(name, shape, mode, owner, time, xattr)| Item { name, shape, mode, owner, time, xattr },
    )
}

/// Makes each item in the last folder before it.
fn make(root: &Path, items: &[Item]) -> Result<()> {
    let (mut folder, mut last_file, mut made) = (root.to_owned(), None::<PathBuf>, Vec::new());
    for item in items {
        let path = folder.join(OsString::from_vec(item.name.clone()));
        match (&item.shape, &last_file) {
            (Shape::Folder, _) => fs_err::create_dir(&path)?,
            (Shape::File(before, bytes, after), _) => {
                let file = File::create(&path)?;
                file.write_all_at(bytes, *before)?;
                file.set_len(before + bytes.len() as u64 + after)?;
            }
            (Shape::Symlink(target), _) => symlink(target, &path)?,
            (Shape::HardLink, Some(file)) => fs_err::hard_link(file, &path)?,
            (Shape::HardLink | Shape::Pipe, _) => {
                fs::mknodat(fs::CWD, &path, FileType::Fifo, 0o600.into(), 0)?;
            }
            (Shape::Socket, _) => {
                // A socket's own path must be short.
                UnixListener::bind(root.join("s"))?;
                fs_err::rename(root.join("s"), &path)?;
            }
        }
        if matches!(item.shape, Shape::Folder) {
            folder.clone_from(&path);
        } else {
            last_file = Some(path.clone());
        }
        made.push((path, item));
    }
    for (path, Item { mode, owner, time, xattr, .. }) in made {
        let metadata = path.symlink_metadata()?;
        if let Some(value) = xattr.as_ref().filter(|_| metadata.is_file() || metadata.is_dir()) {
            fs::setxattr(&path, "user.note", value, XattrFlags::empty())?;
        }
        if rustix::process::getuid().is_root() {
            lchown(&path, Some(*owner), Some(owner + 1))?;
        }
        if !metadata.is_symlink() {
            // The owner keeps all rights, which a test that is not root needs.
            fs::chmod(&path, (mode | 0o700).into())?;
        }
        fs::utimensat(fs::CWD, &path, &times(*time), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

/// All that a disk would store of each file. Sockets are dropped from every tree, cached or not.
fn describe(root: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let mut files = BTreeMap::new();
    for (path, file) in walk(root)?.into_iter().skip(1) {
        let content = file.is_file().then(|| Digest::of_file(&path)).transpose()?;
        let (target, xattrs) = (fs_err::read_link(&path).ok(), XattrReader::new().read(&path)?);
        let inode = (file.mode(), file.uid(), file.gid(), file.mtime(), file.nlink());
        if !file.file_type().is_socket() {
            let description = format!("{inode:?} {content:?} {target:?} {xattrs:?}");
            files.insert(path.strip_prefix(root)?.to_owned(), description);
        }
    }
    Ok(files)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        max_shrink_iters: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_restored_tree_is_the_saved_one(items in vec(item(), 1..12)) {
        let [saved, restored] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let tars = [(); 3].map(|()| tempfile::NamedTempFile::new().unwrap());
        fs_err::create_dir(saved.path().join("run")).unwrap();
        make(saved.path(), &items).unwrap();

        pack(saved.path(), tars[0].path(), true).unwrap();
        unpack(&Tree::open(restored.path()).unwrap(), tars[0].as_file()).unwrap();

        prop_assert_eq!(describe(restored.path()).unwrap(), describe(saved.path()).unwrap());
        let layer = |tree: &Path, index: usize| pack(tree, tars[index].path(), false).unwrap();
        prop_assert_eq!(layer(restored.path(), 1), layer(saved.path(), 2));
    }
}
