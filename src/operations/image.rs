//! Plans a bake and pulls the container images that it preloads, which `bake` cannot do itself.

use anyhow::Result;
use kbake_bake::{Plan, Request};
use kbake_common::error::Advise;
use kbake_common::setting::Setting;
use kbake_common::transfers::Transfers;
use kbake_release::{Access, Registries};

const PAUSE_IMAGE: Setting = Setting::new("pause-image");
const PRELOAD: Setting = Setting::new("preload");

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
