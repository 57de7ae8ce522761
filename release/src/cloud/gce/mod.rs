//! Publishes images to Google Compute Engine, from a tarball in a bucket. The pointer is an image family.

mod api;
mod images;
mod instances;
mod policy;
mod project;
mod settings;
mod usage;

use anyhow::Result;
use kbake_common::reject;
use kbake_common::transfers::Transfers;

use self::api::Api;
use self::project::Project;
pub use self::settings::Gce;
use super::images::{Images, Settings};
use crate::environment::variable;
use crate::setting_names::PROJECT;

impl Settings for Gce {
    /// A client for the project. This reads the credentials, but sends no request.
    fn images(&self, transfers: &Transfers) -> Result<Images> {
        self.validate()?;
        let Some(project) = self
            .project
            .clone()
            .or_else(|| variable(&["GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT"]))
        else {
            reject!("no Google Cloud project was given"; "give {PROJECT}, or set GOOGLE_CLOUD_PROJECT");
        };
        let api = Api::new(transfers, project, self.wait)?;
        Ok(Images::new(transfers, vec![Box::new(Project::new(api, self.clone()))]))
    }
}
