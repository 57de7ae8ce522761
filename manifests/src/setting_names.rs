//! The user's settings that this crate's messages name.

use kbake_common::setting::Setting;

pub(crate) const GCE_ZONE: Setting = Setting::new("gce-zone");
pub(crate) const KEEP: Setting = Setting::new("keep");
pub(crate) const LAYOUT: Setting = Setting::new("layout");
pub(crate) const MAP: Setting = Setting::new("map");
pub(crate) const PILLAR: Setting = Setting::new("pillar");
pub(crate) const REGION: Setting = Setting::new("region");
pub(crate) const REGISTRY: Setting = Setting::new("registry");
pub(crate) const RESOURCES: Setting = Setting::new("resources");
pub(crate) const SET: Setting = Setting::new("set");
pub(crate) const TEMPLATE: Setting = Setting::new("template");
pub(crate) const VALUES: Setting = Setting::new("values");
