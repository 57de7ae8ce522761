//! A build's SLSA v1 provenance: what was made, from which lock and commit, and by which CI job.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_release::signing::{Resource, Statement};
use serde_json::json;

use super::build::Build;
use super::receipt::Receipt;
use super::{lock, record};

const PREDICATE_TYPE: &str = "https://slsa.dev/provenance/v1";
/// The name of the schema of the parameters below, which docs/signing.md describes.
const BUILD_TYPE: &str = "urn:kbake:release:v1";
const LOCAL_BUILDER: &str = "urn:kbake:builder:local";

/// The provenance of the build whose `release.json`, notes and lock are in the folder `staged`.
pub(super) fn statement(build: &Build, receipts: &[Receipt], staged: &Path) -> Result<Statement> {
    let staged_file = |name: &str| -> Result<Resource> {
        Ok(Resource::new(name, Digest::of_file(&staged.join(name))?.0))
    };
    let mut subjects = vec![staged_file(record::JSON)?, staged_file(record::NOTES)?];
    for Receipt { outputs, .. } in receipts {
        subjects.extend(outputs.files.iter().map(|file| Resource::new(&file.key, file.digest)));
        let built = outputs.containers.iter().filter(|image| image.pointer.is_some());
        subjects.extend(built.map(|image| Resource::new(&image.name.to_string(), image.digest)));
    }

    let mut dependencies = vec![json!(staged_file(lock::FILE)?)];
    for source in receipts.iter().filter_map(|receipt| receipt.origin.source.as_ref()) {
        if !dependencies.contains(source) {
            dependencies.push(source.clone());
        }
    }
    let ci_jobs = receipts.iter().filter_map(|it| Some((&it.job, it.origin.ci.as_ref()?)));
    let ci_jobs = BTreeMap::from_iter(ci_jobs);
    let first_ci_job = ci_jobs.values().next();
    let builder = first_ci_job.and_then(|job| job.builder.as_deref());
    let mut predicate = json!({
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": { "version": build.version, "build": build.id() },
            "resolvedDependencies": dependencies,
        },
        "runDetails": {
            "builder": {
                "id": builder.unwrap_or(LOCAL_BUILDER),
                "version": { "kbake": env!("CARGO_PKG_VERSION") },
            },
        },
    });
    if let Some(job) = first_ci_job {
        predicate["buildDefinition"]["internalParameters"] = json!({ "jobs": ci_jobs });
        predicate["runDetails"]["metadata"] = json!({ "invocationId": job.invocation });
    }
    Ok(Statement::new(subjects, PREDICATE_TYPE, predicate))
}
