//! The checks that an image must pass before it is published to any cloud. None of them boots it.

use std::path::Path;

use anyhow::Result;
use kbake_bake::{RawDisk, check_without_booting};
use kbake_common::fail;
use kbake_common::image::Image;
use kbake_common::progress::Progress;
use kbake_common::setting::Setting;
use kbake_common::task::blocking;
use kbake_release::cloud::RawDiskFile;

use super::verify_record::VerifyRecord;
use crate::printer::Printer;

const IGNORE_FAILED_CHECKS: Setting = Setting::new("ignore-failed-checks");

/// Fails if the image has failed `verify`, or if its disk holds a password or a machine's identity.
///
/// Returns the raw disk, or `None` if `folder` has no disk. An image that a cloud already has needs none.
pub(crate) async fn run(
    folder: &Path,
    image: &Image,
    ignore_failed_checks: bool,
    printer: &Printer,
) -> Result<Option<RawDiskFile>> {
    if !ignore_failed_checks {
        check_verify_record(folder, image)?;
    }
    let (folder, image, printer) = (folder.to_owned(), image.clone(), printer.clone());
    blocking(move || {
        let unpacked = RawDisk::open(&folder, &image, &printer)?;
        if !unpacked.path().exists() {
            return Ok(None);
        }
        let disk = RawDiskFile::open(unpacked.path(), &image.disk)?;
        let checks = check_without_booting(&image, unpacked.path());
        let failed = checks.iter().filter(|check| !check.passed);
        let failures = String::from_iter(failed.map(|check| format!("\n{}: {}", check.name, check.detail)));
        if failures.is_empty() {
            return Ok(Some(disk));
        }
        // A disk that was booted by mistake fails these checks too, and its remedy is a different one.
        disk.verify()?;
        if !ignore_failed_checks {
            fail!("the image has failed these checks of its disk, and was not published:{failures}";
                "bake it again without the cause, or publish it anyway with {IGNORE_FAILED_CHECKS}");
        }
        printer.warn(&format!("publishing an image that has failed these checks of its disk:{failures}"));
        Ok(Some(disk))
    })
    .await
}

fn check_verify_record(folder: &Path, image: &Image) -> Result<()> {
    let record = VerifyRecord::load(folder, image)?;
    if let Some((command, checks)) = record.first_failure() {
        fail!("the image has failed `{command}`, and was not published:\n{}", checks.join("\n");
            "run `{command} {}` until it passes, or publish it anyway with {IGNORE_FAILED_CHECKS}", folder.display());
    }
    Ok(())
}
