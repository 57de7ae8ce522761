//! Plans a bake and pulls the container images that it preloads, which `bake` cannot do itself.

use anyhow::{Context, Result};
use kbake_bake::{OwnValues, Plan, Request};
use kbake_common::error::Advise;
use kbake_common::setting::Setting;
use kbake_common::transfers::Transfers;
use kbake_manifests::Values;
use kbake_release::{Access, Registries};

const PAUSE_IMAGE: Setting = Setting::new("pause-image");
const PRELOAD: Setting = Setting::new("preload");

/// Hands `values` on to the overlays' templates, which must read the keys that no manifest has.
pub(crate) fn own_values(values: &Values) -> Result<OwnValues> {
    let variables = serde_json::to_value(values.variables()).and_then(serde_json::from_value);
    Ok(OwnValues {
        variables: variables.context("cannot use the templates' values").invalid()?,
        must_be_read: values.unread_keys(),
        are_private: values.mode() & 0o004 == 0,
    })
}

/// Checks `request`, and pulls the images that it preloads.
pub(crate) async fn plan(request: &Request, transfers: &Transfers, access: Access) -> Result<Plan> {
    let plan = Plan::new(request, transfers).await?;
    if plan.pulls().is_empty() {
        return Ok(plan);
    }
    let registries = Registries::new(transfers, access)?;
    for pull in plan.pulls() {
        let pulled = registries.pull(&pull.reference, pull.architecture.as_str(), &pull.layout);
        pulled
            .await
            .hint(format!("give the image as an archive with {PRELOAD} or, if it is the pause image, name another with {PAUSE_IMAGE}"))?;
    }
    Ok(plan)
}
