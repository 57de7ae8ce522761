//! Checks each format with the program that users read it with.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use kbake_common::digest::Digest;
use kbake_common::error::Report;
use kbake_common::image::{DiskFile, Image};
use kbake_common::progress::Silent;
use kbake_common::size::{GIB, MIB};
use kbake_common::sparse;
use serde_json::json;
use tempfile::TempDir;

use super::*;

/// A folder with a raw disk.
pub(super) struct Sample {
    folder: TempDir,
    image: Image,
}

/// Bytes that cannot be compressed.
pub(super) fn noise(seed: u64, length: u64) -> Vec<u8> {
    let part = |index: u64| *Digest::of([seed, index].map(u64::to_le_bytes).concat()).as_bytes();
    (0..).flat_map(part).take(length as usize).collect()
}

impl Sample {
    /// The disk has `pieces` at their offsets, in order, and nothing else is in use.
    pub(super) fn new(size: u64, pieces: &[(u64, &[u8])]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = std::fs::File::create_new(folder.path().join(raw::FILE)).unwrap();
        file.set_len(size).unwrap();
        pieces.iter().for_each(|&(offset, bytes)| file.write_all_at(bytes, offset).unwrap());
        let used = Vec::from_iter(pieces.iter().map(|&(at, bytes)| at..at + bytes.len() as u64));
        // Use the quick digest for both fields, since hashing the whole disk would take seconds.
        let digest = sparse::quick_digest(&file).unwrap();
        let image = json!({
            "format": 1, "kbake": "", "created": "2026-01-02T03:04:05Z", "distro": "a<b>&\"c'",
            "architecture": "amd64", "kernel": "", "kubernetes": { "version": "v1.32.3" },
            "runtime": { "name": "", "version": "" }, "preloaded_images": [], "user": "",
            "hardware": { "boot_modes": [], "ena": true, "nvme": true, "imdsv2": true },
            "disk": {
                "file": raw::FILE, "size": size, "digest": digest, "sparse_digest": digest,
                "root": 0..size, "used": used,
            },
        });
        Self { folder, image: serde_json::from_value(image).unwrap() }
    }

    /// A disk with more runs of data than fit in a tar's header and first extension, and one at its
    /// very end.
    fn varied() -> Self {
        let (size, data) = (201 * MIB, [noise(0, 300_000), b"text ".repeat(MIB as usize)].concat());
        let mut pieces = vec![(0, &data[..])];
        pieces.extend((0..30).map(|index| ((10 + 2 * index) * MIB + 511, &b"across a sector"[..])));
        pieces.push((size - 4, b"last"));
        Self::new(size, &pieces)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn source(&self) -> DiskReader {
        DiskReader::open(self.folder.path(), self.image.clone()).unwrap()
    }

    fn write(&self, format: Format) -> DiskFile {
        self.shell(&format!("rm -f {format}"));
        format.write(&self.source(), self.folder.path()).unwrap()
    }

    pub(super) fn overwrite(&self, name: &str, offset: u64, bytes: &[u8]) {
        let file = std::fs::File::options().write(true).open(self.path(name)).unwrap();
        file.write_all_at(bytes, offset).unwrap();
    }

    fn run(&self, script: &str) -> Output {
        let mut bash = Command::new("bash");
        bash.args(["-eo", "pipefail", "-c", script]).current_dir(&self.folder).output().unwrap()
    }

    pub(super) fn passes(&self, script: &str) -> bool {
        self.run(script).status.success()
    }

    #[track_caller]
    pub(super) fn shell(&self, script: &str) -> String {
        let Output { status, stdout, stderr } = self.run(script);
        assert!(status.success(), "{script}\n{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// The raw disk of a folder that has only the file `name`.
    fn restore_from(&self, name: &str) -> anyhow::Result<RawDisk> {
        self.shell(&format!("rm -rf alone; mkdir alone; ln {name} alone"));
        RawDisk::open_in(&self.path("alone"), &self.image, &Silent, || Ok(self.path("cache")))
    }

    #[track_caller]
    pub(super) fn assert_restored_from(&self, name: &str) {
        let disk = self.restore_from(name).unwrap();
        self.shell(&format!("qemu-img compare -f raw -F raw disk.raw {}", disk.path().display()));
        assert_eq!(self.shell("ls -A cache"), "");
    }
}

/// A script that succeeds only if the format's real reader finds the raw disk in the file.
fn real_reader(format: Format) -> &'static str {
    match format {
        Format::RawZst => "zstd -dc disk.raw.zst | cmp - disk.raw",
        Format::Vhd => "qemu-img compare -f raw -F vpc disk.raw disk.vhd",
        Format::Gce => {
            "tar -xSzf disk.gce.tar.gz --transform=s/raw/gce/; qemu-img compare -f raw -F raw disk.raw disk.gce"
        }
        Format::Ova => {
            "tar -xf disk.ova; qemu-img check disk.vmdk; qemu-img compare -f raw -F vmdk disk.raw disk.vmdk"
        }
        _ => "qemu-img check disk.qcow2; qemu-img compare -f raw -F qcow2 disk.raw disk.qcow2",
    }
}

#[test]
fn each_format_holds_the_disk_and_damage_is_noticed() {
    let sample = Sample::varied();
    for format in ALL.into_iter().filter(|&it| it != Format::Raw) {
        let written = sample.write(format);
        assert_eq!(
            Digest::of_file(&sample.path(format.file())).unwrap(),
            (written.digest, written.size)
        );
        sample.shell(real_reader(format));
        sample.assert_restored_from(format.file());

        // Damage a byte of the incompressible data, wherever the format has put that.
        let offset = if format.file().ends_with("qcow2") { 400_000 } else { 200_000 };
        sample.overwrite(format.file(), offset, b"damage");
        assert!(!sample.passes(real_reader(format)), "{format:?}");
        for cut in [written.size, 100_000, 10, 0] {
            sample.shell(&format!("truncate -s {cut} {format}"));
            let report = Report::from(&sample.restore_from(format.file()).unwrap_err());
            assert!(report.invalid && report.hints[0].contains("fetch it again"), "{report:?}");
        }
    }
}

#[test]
fn neither_holes_nor_cores_change_a_byte() {
    let (sample, formats) = (Sample::varied(), &ALL[1..]);
    let all = || Vec::from_iter(formats.iter().map(|&format| sample.write(format)));
    let first = all();

    sample.overwrite(raw::FILE, 100 * MIB, &vec![0; 9 * MIB as usize]);
    let mut one_core = rustix::thread::CpuSet::new();
    one_core.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &one_core).unwrap();
    assert_eq!(all(), first);
}

#[test]
fn a_vhd_has_the_footer_that_azure_reads() {
    let sample = Sample::varied();
    assert_eq!(sample.write(Format::Vhd).size, 201 * MIB + 512);
    assert!(sample.shell("qemu-img info -f vpc disk.vhd").contains("(210763776 bytes)"));
    // The type, and a date that the checksum no longer matches.
    assert_eq!(sample.shell("tail -c 452 disk.vhd | od -An -N4 -tx1"), " 00 00 00 02\n");
    sample.overwrite("disk.vhd", 201 * MIB + 24, b"x");
    assert!(!sample.passes("qemu-img info -f vpc disk.vhd"));

    assert!(
        Format::Vhd.check_size(1023 * GIB).is_ok() && Format::Vhd.check_size(1024 * GIB).is_err()
    );
}

#[test]
fn googles_tarball_is_one_gnu_member_of_whole_gibibytes_in_one_gzip_member() {
    for (size, gibibytes) in [(MIB, 10), (11 * GIB, 11), (11 * GIB + MIB, 12)] {
        let sample = Sample::new(size, &[(0, b"first"), (size - 4, b"last")]);
        sample.write(Format::Gce);
        let listing = sample.shell("TZ=UTC tar -tvzf disk.gce.tar.gz | xargs");
        assert_eq!(
            listing,
            format!("-rw-r--r-- 0/0 {} 2026-01-02 03:04 disk.raw\n", gibibytes * GIB)
        );
        sample.shell(real_reader(Format::Gce));
        sample.shell(
            r#"python3 -c 'import zlib
gzip = zlib.decompressobj(31)
tar = gzip.decompress(open("disk.gce.tar.gz", "rb").read())
assert gzip.eof and not gzip.unused_data and tar[257:265] == b"ustar  \0"'"#,
        );
    }
}

#[test]
fn an_ova_describes_its_disk_first_and_keeps_a_name_as_text() {
    let sample = Sample::varied();
    sample.write(Format::Ova);
    assert_eq!(sample.shell("tar -xvf disk.ova"), "disk.ovf\ndisk.mf\ndisk.vmdk\n");
    assert_eq!(sample.shell("sha256sum -c disk.mf"), "disk.ovf: OK\ndisk.vmdk: OK\n");
    assert!(sample.shell("qemu-img info disk.vmdk").contains("create type: streamOptimized"));
    assert_eq!(sample.shell("od -An -j4 -N4 -tx1 disk.vmdk"), " 03 00 00 00\n");

    let query = |path| sample.shell(&format!("xmllint --xpath 'string({path})' disk.ovf"));
    assert_eq!(query(r#"//*[name()="Name"]"#), "a<b>&\"c'-v1.32.3-amd64\n");
    assert_eq!(query(r#"//@*[name()="ovf:size"]"#), sample.shell("stat -c %s disk.vmdk"));
    assert_eq!(query(r#"//@*[name()="ovf:capacity"]"#), format!("{}\n", 8 * GIB));
    assert!(sample.shell("qemu-img info disk.vmdk").contains("virtual size: 8 GiB"));
}

#[test]
fn the_ova_of_a_signed_image_asks_for_secure_boot() {
    let mut sample = Sample::new(MIB, &[(0, b"boot")]);
    for (is_signed, expected) in [(false, ""), (true, "efi true")] {
        sample.image.features.secure_boot = is_signed;
        sample.write(Format::Ova);
        let value = |key| format!(r#"//*[@*="{key}"]/@*[name()="vmw:value"]"#);
        let [firmware, secure_boot] = ["firmware", "bootOptions.efiSecureBootEnabled"].map(value);
        let query = format!(r#"xmllint --xpath 'concat({firmware}, " ", {secure_boot})' disk.ovf"#);
        assert_eq!(sample.shell(&format!("tar -xf disk.ova; {query}")).trim(), expected);
    }
}
