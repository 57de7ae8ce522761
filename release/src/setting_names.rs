//! The user's settings that this crate's messages name.

#![cfg_attr(
    not(all(feature = "aws", feature = "azure", feature = "gce", feature = "openstack")),
    expect(dead_code, reason = "some are one cloud's")
)]

use kbake_common::setting::Setting;

pub(crate) const BUCKET: Setting = Setting::new("bucket");
pub(crate) const CLOUD: Setting = Setting::new("cloud");
pub(crate) const CREATE_REPOSITORIES: Setting = Setting::new("create-repositories");
pub(crate) const DEFINITION: Setting = Setting::new("definition");
pub(crate) const DEPRECATE_AFTER: Setting = Setting::new("deprecate-after");
pub(crate) const FLAVOR: Setting = Setting::new("flavor");
pub(crate) const FORCE: Setting = Setting::new("force");
pub(crate) const IGNORE_FAILED_CHECKS: Setting = Setting::new("ignore-failed-checks");
pub(crate) const IMAGE_VERSION: Setting = Setting::new("image-version");
pub(crate) const INSTANCE_TYPE: Setting = Setting::new("instance-type");
pub(crate) const KEEP: Setting = Setting::new("keep");
pub(crate) const KMS_KEY: Setting = Setting::new("kms-key");
pub(crate) const LAYOUT: Setting = Setting::new("layout");
pub(crate) const MACHINE_TYPE: Setting = Setting::new("machine-type");
pub(crate) const MAP: Setting = Setting::new("map");
pub(crate) const NAME: Setting = Setting::new("name");
pub(crate) const NETWORK: Setting = Setting::new("network");
pub(crate) const PLAIN_HTTP: Setting = Setting::new("plain-http");
pub(crate) const PLATFORM: Setting = Setting::new("platform");
pub(crate) const PROJECT: Setting = Setting::new("project");
pub(crate) const PUBLIC: Setting = Setting::new("public");
pub(crate) const PUBLIC_QUOTA: Setting = Setting::new("public-quota");
pub(crate) const REFERRERS: Setting = Setting::new("referrers");
pub(crate) const REGION: Setting = Setting::new("region");
pub(crate) const REGISTRY_CA: Setting = Setting::new("registry-ca");
pub(crate) const RETARGET_POINTER: Setting = Setting::new("retarget-pointer");
pub(crate) const ROLLBACK: Setting = Setting::new("rollback");
pub(crate) const SECURITY_GROUP: Setting = Setting::new("security-group");
pub(crate) const SHARE: Setting = Setting::new("share");
pub(crate) const SSE: Setting = Setting::new("sse");
pub(crate) const SUBNET: Setting = Setting::new("subnet");
pub(crate) const SUBSCRIPTION: Setting = Setting::new("subscription");
pub(crate) const TEST: Setting = Setting::new("test");
pub(crate) const TEST_TIMEOUT: Setting = Setting::new("test-timeout");
pub(crate) const VERBOSE: Setting = Setting::new("verbose");
pub(crate) const VISIBILITY: Setting = Setting::new("visibility");
pub(crate) const VM_SIZE: Setting = Setting::new("vm-size");
pub(crate) const WAIT: Setting = Setting::new("wait");
pub(crate) const ZONE: Setting = Setting::new("zone");
