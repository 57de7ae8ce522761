//! Logs in to an OpenStack cloud, and finds the URLs of its services.

mod catalog;
mod cloud;
mod clouds_yaml;
mod credentials;
mod keystone;
mod settings;

pub(crate) use self::catalog::Service;
pub(crate) use self::keystone::Session;
