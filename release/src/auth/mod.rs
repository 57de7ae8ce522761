//! Authentication: each cloud's credentials and request signatures, and registries' logins.

#[cfg(feature = "aws")]
pub(crate) mod aws;
#[cfg(feature = "azure")]
pub(crate) mod azure;
mod ecr;
#[cfg(feature = "gce")]
pub(crate) mod google;
mod login;
mod login_files;
#[cfg(feature = "openstack")]
pub(crate) mod openstack;
mod secret;

pub(crate) use self::ecr::Ecr;
pub(crate) use self::login::Login;
pub(crate) use self::login_files::paths_with_logins;
pub(crate) use self::secret::Secret;
