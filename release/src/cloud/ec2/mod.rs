//! EC2 as a target: AMIs from EBS snapshots, with an SSM parameter as the pointer.

mod amis;
mod api;
mod fit;
mod list;
mod model;
mod names;
mod options;
mod prune;
mod publication;
mod publish;
mod ssm_pointer;
mod trial;
mod values;

pub use self::amis::Amis;
pub use self::fit::{Fit, Subject};
pub use self::list::Listed;
pub use self::options::{Pointer, Publish, Trial};
pub use self::prune::Pruned;
pub use self::publication::{Publication, Published};
pub use self::values::{Grantee, KmsKey, Parameter, Profile, Region, Tag};
