//! The NoCloud seed that sets the guest its tasks: a FAT volume labelled CIDATA.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use kbake_common::image::Image;
use kbake_common::size::MIB;
use serde_json::json;

/// The third virtio disk, after the root and this seed, so that no name changes when it goes.
const LOCAL_DISK: &str = "/dev/vdc";

pub(super) fn write(file: &File, image: &Image) -> Result<()> {
    file.set_len(2 * MIB)?;
    fatfs::format_volume(file, fatfs::FormatVolumeOptions::new().volume_label(*b"cidata     "))?;
    let volume = fatfs::FileSystem::new(file, fatfs::FsOptions::new())?;
    let meta_data = json!({ "instance-id": "kbake-verify", "local-hostname": "kbake-verify" });
    // JSON is YAML, and keeps every value a string.
    let files = [
        ("meta-data", meta_data.to_string()),
        ("user-data", format!("#cloud-config\n{}\n", user_data(image))),
    ];
    for (name, text) in files {
        volume.root_dir().create_file(name)?.write_all(text.as_bytes())?;
    }
    Ok(volume.unmount()?)
}

fn user_data(image: &Image) -> serde_json::Value {
    let lines =
        |items: Vec<&String>| items.iter().map(|item| format!("{item}\n")).collect::<String>();
    let expectations = [
        ("root-size", (image.disk.root.end - image.disk.root.start).to_string()),
        ("runtime", image.runtime.name.clone()),
        ("kubernetes", image.kubernetes.version.clone()),
        ("images", lines(image.preloaded_images.iter().collect())),
        (
            "documents",
            lines(image.kubernetes.source.iter().chain(&image.kubernetes.licences).collect()),
        ),
    ];
    let file =
        |(name, text)| json!({ "path": format!("/var/lib/kbake-verify/{name}"), "content": text });
    let mut files: Vec<_> = expectations.into_iter().map(file).collect();
    files.push(json!({
        "path": "/var/lib/cloud/scripts/per-boot/kbake-verify",
        "content": crate::data::text("verify/checks.sh"),
        "permissions": "0755",
    }));
    json!({
        "write_files": files,
        "bootcmd": [["cloud-init-per", "once", "kbake-verify", "mkfs.ext4", "-q", "-F", LOCAL_DISK]],
        // It names no options, so gets cloud-init's defaults: the fault that stopped jessie.
        "mounts": [[LOCAL_DISK, "/mnt/verify"]],
    })
}
