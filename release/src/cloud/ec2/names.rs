//! An AMI's name.

use kbake_common::image::Image;

use crate::cloud::label;

pub(super) fn default_name(image: &Image) -> String {
    label::default_name(image, 128, |it| if is_legal(it) { it } else { '_' })
}

pub(super) fn is_name(name: &str) -> bool {
    (3..=128).contains(&name.len()) && name.chars().all(is_legal) && name.trim() == name
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || " ()[]./-'@_".contains(character)
}
