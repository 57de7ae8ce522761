//! The clouds that a release can publish its images to, a file each.

#[cfg_attr(not(feature = "aws"), path = "no_ec2.rs")]
mod ec2;

use crate::pipeline::target::TargetKind;

pub(crate) static ALL: &[TargetKind] = &[ec2::KIND];
