//! EC2 in a kbake without the `aws` feature, which refuses a file that has its table.

use crate::pipeline::config::Section;
use crate::pipeline::target::TargetKind;

pub(super) const KIND: TargetKind = TargetKind {
    section: Section { lacks_feature: Some("aws"), ..Section::of::<()>("ami", "") },
    key: "amis",
    noun: "AMI",
    open: |_, _| unreachable!("a file with this table has been refused"),
};
