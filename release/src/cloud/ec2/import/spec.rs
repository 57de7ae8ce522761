//! Works out what to send to EC2 for a baked image: the AMI's attributes and tags, and the disk's blocks.

use std::ops::Range;

use itertools::Itertools;
use kbake_common::image::{Disk, Image};
use kbake_common::size::GIB;

use crate::cloud::ec2::api::BLOCK;
use crate::cloud::ec2::model::{AmiSpec, BLOCKS_TAG, BootAttributes, NVME_TAG};
use crate::cloud::ec2::settings::Ec2;
use crate::cloud::ec2::values::Region;
use crate::cloud::label::{self, Tags, TrialState};
use crate::cloud::local_image::LocalImage;

/// The AMI called `name`. `tags` are kbake's own tags for it.
pub(super) fn ami(
    settings: &Ec2,
    region: &Region,
    local: &LocalImage<'_>,
    name: &str,
    mut tags: Tags,
) -> AmiSpec {
    let image = &local.options.image;
    let real_name = settings.ami_name(image);
    let ec2_tags = label::owned([
        (NVME_TAG, &image.hardware.nvme.to_string()),
        (BLOCKS_TAG, if settings.all_blocks { "all" } else { "used" }),
    ]);
    let mut searchable_tags = label::owned([("Name", &real_name)]);
    searchable_tags.extend(settings.users_tags());

    let mut snapshot_tags = local.tags_in_state(&real_name, TrialState::NotRequested);
    snapshot_tags.extend(
        ec2_tags.iter().chain(&searchable_tags).map(|(key, value)| (key.clone(), value.clone())),
    );
    tags.extend(ec2_tags);
    // Karpenter and Cluster API take the newest AMI whose tags match, so one that waits for its trial has none.
    if name == real_name {
        tags.extend(searchable_tags);
    }
    AmiSpec {
        name: name.to_owned(),
        description: description(image),
        boot: BootAttributes::of(image),
        secure_boot: image.features.secure_boot,
        gibibytes: image.disk.size.div_ceil(GIB) as i32,
        encrypt: settings.encrypts(),
        kms_key: settings.kms_key(region).map(str::to_owned),
        tags,
        snapshot_tags,
    }
}

fn description(Image { kubernetes, distro, runtime, user, .. }: &Image) -> String {
    let text = format!(
        "Kubernetes {} on {distro}, with {} {}. Log in as {user}.",
        kubernetes.version, runtime.name, runtime.version
    );
    // EC2 accepts up to 255 characters, and only ASCII.
    text.chars().filter(char::is_ascii).take(255).collect()
}

/// The indexes of the blocks to upload, in order.
pub(in crate::cloud::ec2) fn blocks(disk: &Disk, all_blocks: bool) -> Vec<u32> {
    let whole = 0..disk.size;
    blocks_touching(if all_blocks { std::slice::from_ref(&whole) } else { &disk.used })
}

/// Every block that holds a byte of `ranges`. Even a block of zeros must be uploaded, because a
/// block that was never written reads as random data on an encrypted volume.
fn blocks_touching(ranges: &[Range<u64>]) -> Vec<u32> {
    let touched =
        |range: &Range<u64>| (range.start / BLOCK) as u32..range.end.div_ceil(BLOCK) as u32;
    ranges.iter().flat_map(touched).sorted_unstable().dedup().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_skipped_only_if_all_of_it_is_free() {
        let ranges = [9 * BLOCK - 1..9 * BLOCK + 1, 0..1, 5..BLOCK, 3 * BLOCK..5 * BLOCK];
        assert_eq!(blocks_touching(&ranges), [0, 3, 4, 8, 9]);
    }
}
