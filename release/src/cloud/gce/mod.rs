//! Google Compute Engine as a target: images from a tarball in a bucket, and a family as the pointer.

mod api;
mod images;
mod instances;
mod policy;
mod project;
mod settings;

use anyhow::Result;
use kbake_common::reject;
use kbake_common::transfers::Transfers;

use self::api::Api;
use self::project::Project;
pub use self::settings::Gce;
use super::rest::Images;
use crate::environment::variable;
use crate::setting_names::PROJECT;

impl Gce {
    /// Reads the credentials, and contacts nothing yet. The disk is to be GCE's tarball.
    pub fn images(&self, transfers: &Transfers) -> Result<Images> {
        self.validate()?;
        let Some(project) = self
            .project
            .clone()
            .or_else(|| variable(&["GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT"]))
        else {
            reject!("no project is named"; "give {PROJECT}, or set GOOGLE_CLOUD_PROJECT");
        };
        let api = Api::new(transfers, project, self.wait)?;
        Ok(Images::new(transfers, vec![Box::new(Project { api, settings: self.clone() })]))
    }
}
