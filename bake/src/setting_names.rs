//! The user's settings that this crate's messages name.

use kbake_common::setting::Setting;

pub(crate) const CA_CERT: Setting = Setting::new("ca-cert");
pub(crate) const CONTAINERD: Setting = Setting::new("containerd");
pub(crate) const CREDENTIAL_PROVIDER: Setting = Setting::new("credential-provider");
pub(crate) const DEB: Setting = Setting::new("deb");
pub(crate) const DEBCONF: Setting = Setting::new("debconf");
pub(crate) const DISTRO: Setting = Setting::new("distro");
pub(crate) const FORMAT: Setting = Setting::new("format");
pub(crate) const HARDEN: Setting = Setting::new("harden");
pub(crate) const KUBERNETES: Setting = Setting::new("kubernetes");
pub(crate) const LOCK: Setting = Setting::new("lock");
pub(crate) const MIRROR: Setting = Setting::new("mirror");
pub(crate) const MODULE_CERT: Setting = Setting::new("module-cert");
pub(crate) const MODULE_KEY: Setting = Setting::new("module-key");
pub(crate) const NO_SOURCE: Setting = Setting::new("no-source");
pub(crate) const NVIDIA: Setting = Setting::new("nvidia");
pub(crate) const OFFLINE: Setting = Setting::new("offline");
pub(crate) const OUTPUT: Setting = Setting::new("output");
pub(crate) const OVERLAY: Setting = Setting::new("overlay");
pub(crate) const PACKAGE: Setting = Setting::new("package");
pub(crate) const PAUSE_IMAGE: Setting = Setting::new("pause-image");
pub(crate) const PRELOAD: Setting = Setting::new("preload");
pub(crate) const PROVIDER: Setting = Setting::new("provider");
pub(crate) const REGISTRY_MIRROR: Setting = Setting::new("registry-mirror");
pub(crate) const SECRET: Setting = Setting::new("secret");
pub(crate) const SECURE_BOOT: Setting = Setting::new("secure-boot");
pub(crate) const SET: Setting = Setting::new("set");
pub(crate) const SIZE: Setting = Setting::new("size");
pub(crate) const SOURCE: Setting = Setting::new("source");
pub(crate) const UPDATE: Setting = Setting::new("update");
pub(crate) const VALUES: Setting = Setting::new("values");
pub(crate) const VERBOSE: Setting = Setting::new("verbose");
