//! Checks [`fill`] with e2fsprogs: e2fsck must pass its result, and debugfs must read the same
//! files from it as from `mke2fs -d`'s.

use std::os::unix::fs::FileExt;
use std::process::{Command, Output};

use kbake_common::error::find;
use kbake_common::size::MIB;
use tempfile::TempDir;

use super::*;
use crate::recipe::Recipe;

const FEWEST: &str = "none,ext_attr,extent,filetype,large_file";
/// A script that makes every kind of file, at the sizes where ext4 changes how it stores them.
const TREE: &str = r#"
    mkdir -p tree/lost+found tree/many tree/deep/er/still; cd tree
    for size in 0 1 4095 4096 4097 1048575 1048576 1048577; do seq 300000 | head -c $size >file-$size; done
    for length in 1 59 60 61 4000; do ln -s $(printf "%0${length}d" 7) link-$length; done
    (cd many; seq 3000 | xargs touch; touch $(printf %0255d 1) "$(printf 'a b\n\377')")
    ln file-4097 deep/er/hard; ln file-4097 many/hard; mkfifo pipe
    chmod 4750 file-1; chmod 1777 deep; touch -d 2001-02-03 file-1; touch -d 2040-01-01 file-4095
    truncate -s 5G sparse; printf end | dd of=sparse bs=1 seek=5G status=none
    setfacl -m u:70000:rw,g:4:r file-4096; setfacl -d -m g:4:rx deep
"#;

struct Work(TempDir);

impl Work {
    fn new(script: &str) -> Self {
        let work = Self(tempfile::tempdir().unwrap());
        work.shell(script);
        work
    }

    fn try_shell(&self, script: &str) -> Output {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        Command::new("sh").args(["-ec", &script]).current_dir(&self.0).output().unwrap()
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let Output { status, stdout, stderr } = self.try_shell(script);
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        assert!(status.success(), "{script}\n{stdout}{stderr}");
        stdout
    }

    fn open(&self, name: &str) -> std::fs::File {
        let mut options = std::fs::File::options();
        options.read(true).write(true).create(true).open(self.0.path().join(name)).unwrap()
    }

    fn mke2fs(&self, name: &str, features: &str, more: &str) {
        let options = format!("-q -t ext4 -T default -b {BLOCK} -I {INODE} -O {features}");
        self.shell(&format!("rm -f {name}; mke2fs {options} {name} {more}"));
    }

    /// Puts `tree` into the new file system `own`.
    fn fill(&self, features: &str, more: &str) -> anyhow::Result<()> {
        self.fill_with(Vec::new(), features, more)
    }

    fn fill_with(&self, grafts: Vec<Graft>, features: &str, more: &str) -> anyhow::Result<()> {
        self.mke2fs("own", features, more);
        let free = free_blocks(&self.shell("dumpe2fs own")).unwrap();
        fill(
            &self.0.path().join("tree"),
            &self.open("own"),
            Job { offset: 0, free, time: 1 << 32, grafts },
        )
    }

    fn passes_e2fsck(&self) -> bool {
        // Check e2fsck's output too: it exits with 0 even if a count of free blocks or inodes is
        // wrong.
        let output = self.try_shell("e2fsck -fn own");
        output.status.success() && !String::from_utf8_lossy(&output.stdout).contains("? no")
    }
}

#[test]
fn every_kind_of_file_reads_as_from_mke2fs() {
    let work = Work::new(TREE);
    let odd = work.open("tree/deep/er/hard");
    for (name, value) in [("user.b", "odd"), ("user.aa", ""), ("user.c", "four")] {
        rustix::fs::fsetxattr(&odd, name, value.as_bytes(), rustix::fs::XattrFlags::empty())
            .unwrap();
    }
    let read = |disk: &str| {
        let folders =
            ["/", "/many", "/deep", "/deep/er"].map(|it| format!("ls -p {it}\\n")).concat();
        let xattrs =
            ["file-4096", "file-4097", "deep"].map(|it| format!("ea_list {it}\\n")).concat();
        // The first field of a listing is the inode's number.
        work.shell(&format!(
            "printf '{folders}{xattrs}' | debugfs -f - {disk} | sed 's|^/[0-9]*||' | sort
             for link in 1 59 60 61 4000; do debugfs -R \"rdump link-$link .\" {disk}; readlink link-$link; rm link-$link; done
             for file in tree/file-*; do debugfs -R \"cat ${{file#tree/}}\" {disk} | cmp - $file; done"
        ))
    };

    let built_in = ["trixie", "jessie"]
        .map(|name| Recipe::load(name, Default::default()).unwrap().ext4_features);
    for features in built_in.iter().map(String::as_str).chain([FEWEST]) {
        assert!(can_fill(features));
        // Few inodes in a group, so that the tree needs several.
        work.fill(features, "-N 4000 1G").unwrap();
        work.mke2fs("theirs", features, "-d tree 1G");

        assert!(work.passes_e2fsck(), "{}", work.shell("e2fsck -fn own || true"));
        let listing = read("own");
        assert_eq!(listing, read("theirs"));
        assert!(listing.contains("user.b (3)") && listing.contains("posix_acl_default"));
        let stat = |name| work.shell(&format!("TZ=UTC debugfs -R 'stat {name}' own"));
        assert!(stat("file-1").contains(" 2001\n") && stat("file-4095").contains(" 2040\n"));
        assert!(
            stat("file-4097").contains("Links: 3") && stat("sparse").contains("Blockcount: 8\n")
        );
    }
}

#[test]
fn a_file_of_many_extents_is_whole_and_its_holes_make_no_difference() {
    let work = Work::new("mkdir -p tree/lost+found");
    let features = Recipe::load("trixie", Default::default()).unwrap().ext4_features;
    // The first file needs a second level in its extent tree, and the second needs two blocks in
    // that level.
    for pieces in [5, 341] {
        let file = work.open("tree/file");
        (0..pieces)
            .for_each(|it| file.write_all_at(&it.to_string().into_bytes(), 2 * it * MIB).unwrap());
        work.fill(&features, "500M").unwrap();
        assert!(work.passes_e2fsck());
        work.shell("debugfs -R 'cat file' own | cmp - tree/file");

        let bytes = || measure(&work.0.path().join("tree"), Vec::new()).unwrap().bytes;
        let sparse = bytes();
        file.write_all_at(&vec![0; MIB as usize], MIB).unwrap();
        assert_eq!((sparse, bytes()), ((pieces - 1) * MIB + 3 * BLOCK, sparse));
    }
}

#[test]
fn grafts_are_written_from_parts_of_a_file_with_any_type_and_owner() {
    use rustix::fs::FileType::{BlockDevice, CharacterDevice, Directory, RegularFile};

    let work = Work::new("mkdir -p tree/lost+found tree/z; printf 'before TEXT after' >source");
    let graft = |path: &str, kind, content| Graft {
        path: path.into(),
        shared_inode: (kind == RegularFile).then_some(1),
        file: File { uid: 4_000_000, ..File::new(kind, 0o640, 1 << 33, content) },
    };
    let text = || Content::Data(Data::new(work.0.path().join("source"), 7, 4));
    let grafts = vec![
        graft("z/two", RegularFile, text()),
        graft("new/one", RegularFile, text()),
        graft("new", Directory, Content::None),
        graft("new/null", CharacterDevice, Content::Device { major: 1, minor: 3 }),
        graft("new/disk", BlockDevice, Content::Device { major: 259, minor: 300 }),
    ];
    let error = work.fill_with(grafts[..2].to_vec(), FEWEST, "16M").unwrap_err();
    assert_eq!(error.to_string(), "/new is not a folder");

    work.fill_with(grafts, FEWEST, "16M").unwrap();
    assert!(work.passes_e2fsck(), "{}", work.shell("e2fsck -fn own || true"));
    let found = work.shell(
        r"printf 'cat z/two\nstat new/one\nstat new/null\nstat new/disk' | TZ=UTC debugfs -f - own",
    );
    for phrase in ["\nTEXTdebugfs", "Links: 2", "4000000", " 2242\n", ": 01:03 ", ": 259:300 "] {
        assert!(found.contains(phrase), "no {phrase:?} in {found}");
    }
}

#[test]
fn e2fsck_notices_a_wrong_bit() {
    let work = Work::new("mkdir -p tree/lost+found; echo text >tree/file");
    for damage in ["freeb $(debugfs -R 'bmap file 0' own)", "ssv free_inodes_count 1"] {
        work.fill(FEWEST, "16M").unwrap();
        assert!(work.passes_e2fsck());
        work.shell(&format!("debugfs -w -R \"{damage}\" own"));
        assert!(!work.passes_e2fsck());
    }
}

#[test]
fn too_few_blocks_or_inodes_are_an_error_of_its_own() {
    let work = Work::new("mkdir tree; yes | head -c 9M >tree/file; cd tree; seq 100 | xargs touch");
    for size in ["8M", "-N 64 16M"] {
        assert!(find::<Full>(&work.fill(FEWEST, size).unwrap_err()).is_some());
    }
}

#[test]
fn other_features_are_left_to_mke2fs() {
    for features in [&FEWEST[5..], "none,extent", &format!("{FEWEST},bigalloc")] {
        assert!(!can_fill(features), "{features}");
    }
}

#[test]
fn long_links_and_attributes_count_towards_the_size() {
    let tree = tempfile::tempdir().unwrap();
    for length in [59, 60] {
        let link = tree.path().join(length.to_string());
        std::os::unix::fs::symlink("x".repeat(length), link).unwrap();
    }
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(tree.path(), "user.note", b"text", flags).unwrap();
    // One block each for the folder, its attribute and the longer link.
    assert_eq!(super::measure(tree.path(), Vec::new()).unwrap().bytes, 3 * super::BLOCK);
}

#[test]
fn a_swap_file_and_written_zeros_have_no_holes() {
    let work = Work::new(
        "mkdir -p tree/lost+found; cd tree; head -c 8M /dev/zero >zeros; truncate -s 8M swap sparse; mkswap swap",
    );
    work.fill(FEWEST, "64M").unwrap();
    for (name, sectors) in [("zeros", 16384), ("swap", 16384), ("sparse", 0)] {
        let inode = work.shell(&format!("debugfs -R 'stat {name}' own"));
        assert!(inode.contains(&format!("Blockcount: {sectors}\n")), "{inode}");
    }
}

#[test]
fn a_folder_has_any_number_of_subfolders_only_with_dir_nlink() {
    let work =
        Work::new("mkdir -p tree/lost+found tree/many; cd tree/many; seq 65100 | xargs mkdir");
    let error = work.fill(FEWEST, "-N 70000 400M").unwrap_err();
    assert!(format!("{error:#}").contains("/many: ext4 allows it only 65000 links"), "{error:#}");
    work.fill(&format!("{FEWEST},dir_nlink"), "-N 70000 400M").unwrap();
    assert!(work.passes_e2fsck(), "{}", work.shell("e2fsck -fn own || true"));
}
