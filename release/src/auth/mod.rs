//! Who kbake is to a server: AWS's credentials and signatures, and registries' logins.

#[cfg(feature = "aws")]
pub(crate) mod aws;
mod ecr;
mod login;
mod secret;

pub(crate) use self::ecr::Ecr;
pub(crate) use self::login::Login;
pub(crate) use self::secret::Secret;
