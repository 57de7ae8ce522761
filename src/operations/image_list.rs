//! A text file that names a container image on each line, as `kbake addons --list-images` prints.

use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::reference::Reference;
use kbake_common::reject;
use kbake_manifests::TextFile;

pub(crate) fn is_named_like_one(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    path.is_file() && ["txt", "list"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// Reads the list. The names are returned as written, since `--layout flat` depends on their
/// spelling.
pub(crate) fn read(path: &Path) -> Result<Vec<String>> {
    let (source, mut images) = (TextFile::open(path)?, Vec::new());
    for (index, line) in source.text().lines().enumerate() {
        let image = line.split('#').next().unwrap_or_default().trim();
        if image.is_empty() {
            continue;
        }
        (image.parse::<Reference>())
            .with_context(|| format!("cannot read {}:{}", path.display(), index + 1))
            .hint("a list has one image on each line, and a comment starts with #")
            .invalid()?;
        images.push(image.to_owned());
    }
    if images.is_empty() {
        reject!("{} names no image", path.display(); "write one on each line");
    }
    Ok(images)
}
