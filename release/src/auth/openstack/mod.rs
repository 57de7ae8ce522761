//! Who kbake is to an OpenStack cloud, and where that cloud's services are.

mod catalog;
mod clouds_yaml;
mod credentials;
mod keystone;
mod settings;

pub(crate) use self::catalog::Service;
pub(crate) use self::keystone::Session;
