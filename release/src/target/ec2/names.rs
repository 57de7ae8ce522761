//! An AMI's name.

use kbake_common::image::Image;

pub(super) fn default_name(image: &Image) -> String {
    let Image { kubernetes, distro, architecture, created, disk, .. } = image;
    let end = format!("-{architecture}-{}-{}", created.strftime("%Y%m%d"), &disk.digest.hex()[..8]);
    let start = format!("kbake-{}-{distro}", kubernetes.version);
    let start = start.chars().map(|it| if is_legal(it) { it } else { '_' }).take(128 - end.len());
    start.chain(end.chars()).collect()
}

pub(super) fn is_name(name: &str) -> bool {
    (3..=128).contains(&name.len()) && name.chars().all(is_legal) && name.trim() == name
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || " ()[]./-'@_".contains(character)
}
