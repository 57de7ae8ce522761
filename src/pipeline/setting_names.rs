//! The settings of a run that the pipeline's messages name.

use kbake_common::setting::Setting;

pub(super) const FORCE: Setting = Setting::new("force");
pub(super) const ONLY: Setting = Setting::new("only");
pub(super) const PLAN: Setting = Setting::new("plan");
pub(super) const ROLLBACK: Setting = Setting::new("rollback");
pub(super) const UPDATE: Setting = Setting::new("update");
