//! The user's settings that this crate's messages name.

#![cfg_attr(not(feature = "aws"), expect(dead_code, reason = "some are EC2's"))]

use kbake_common::setting::Setting;

pub(crate) const CREATE_REPOSITORIES: Setting = Setting::new("create-repositories");
pub(crate) const DEPRECATE_AFTER: Setting = Setting::new("deprecate-after");
pub(crate) const FORCE: Setting = Setting::new("force");
pub(crate) const KMS_KEY: Setting = Setting::new("kms-key");
pub(crate) const LAYOUT: Setting = Setting::new("layout");
pub(crate) const MAP: Setting = Setting::new("map");
pub(crate) const NAME: Setting = Setting::new("name");
pub(crate) const PLAIN_HTTP: Setting = Setting::new("plain-http");
pub(crate) const PLATFORM: Setting = Setting::new("platform");
pub(crate) const PUBLIC: Setting = Setting::new("public");
pub(crate) const PUBLIC_QUOTA: Setting = Setting::new("public-quota");
pub(crate) const REGISTRY_CA: Setting = Setting::new("registry-ca");
pub(crate) const ROLLBACK: Setting = Setting::new("rollback");
pub(crate) const VERBOSE: Setting = Setting::new("verbose");
pub(crate) const WAIT: Setting = Setting::new("wait");
