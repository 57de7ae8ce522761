//! A build's SLSA v1 provenance: what was made, from which lock and commit, and by which CI job.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_release::signing::{Resource, Statement};
use serde_json::{Value, json};

use super::build::Build;
use super::config::without_secrets;
use super::receipt::Receipt;
use super::{lock, record};

const PREDICATE_TYPE: &str = "https://slsa.dev/provenance/v1";
/// The name of the schema of the parameters below, which docs/signing.md describes.
const BUILD_TYPE: &str = "urn:kbake:release:v1";
const LOCAL_BUILDER: &str = "urn:kbake:builder:local";

/// How a CI system describes the running job. Each `{NAME}` stands for an environment variable.
struct CiSystem {
    builder: &'static str,
    invocation: &'static str,
    job: &'static str,
    repository: &'static str,
    commit: &'static str,
}

const CI_SYSTEMS: [CiSystem; 3] = [
    CiSystem {
        builder: "{GITHUB_SERVER_URL}/{GITHUB_WORKFLOW_REF}",
        invocation: "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}/attempts/{GITHUB_RUN_ATTEMPT}",
        job: "{GITHUB_JOB}",
        repository: "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}",
        commit: "{GITHUB_SHA}",
    },
    CiSystem {
        builder: "{CI_PROJECT_URL}/-/runners/{CI_RUNNER_ID}",
        invocation: "{CI_JOB_URL}",
        job: "{CI_JOB_NAME}",
        repository: "{CI_PROJECT_URL}",
        commit: "{CI_COMMIT_SHA}",
    },
    CiSystem {
        builder: "{JENKINS_URL}",
        invocation: "{BUILD_URL}",
        job: "{JOB_NAME}",
        repository: "{GIT_URL}",
        commit: "{GIT_COMMIT}",
    },
];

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

    let ci = CI_SYSTEMS.iter().find(|system| from_environment(system.invocation).is_some());
    let mut dependencies = vec![json!(staged_file(lock::FILE)?)];
    dependencies.extend(checked_out_commit().or_else(|| commit_of_job(ci?)));
    let builder = ci.and_then(|ci| from_environment(ci.builder));
    let mut predicate = json!({
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": { "version": build.version, "build": build.id() },
            "resolvedDependencies": dependencies,
        },
        "runDetails": {
            "builder": {
                "id": builder.as_deref().unwrap_or(LOCAL_BUILDER),
                "version": { "kbake": env!("CARGO_PKG_VERSION") },
            },
        },
    });
    if let Some(ci) = ci {
        let job = json!({ "job": from_environment(ci.job) });
        predicate["buildDefinition"]["internalParameters"] = job;
        predicate["runDetails"]["metadata"] =
            json!({ "invocationId": from_environment(ci.invocation) });
    }
    Ok(Statement::new(subjects, PREDICATE_TYPE, predicate))
}

/// The commit that holds the folder of `kbake.toml`, if git is installed and there is one.
fn checked_out_commit() -> Option<Value> {
    // An untracked folder inside some other repository did not come from that repository's commit.
    git(&["cat-file", "-e", "HEAD:./"])?;
    let mut commit = commit(&git(&["rev-parse", "HEAD"])?, git(&["remote", "get-url", "origin"]));
    let changes = git(&["status", "--porcelain", "--untracked-files=no"])?;
    commit["annotations"] = json!({ "uncommittedChanges": !changes.is_empty() });
    Some(commit)
}

/// The commit that the CI job was started for. A job in a container often has no git.
fn commit_of_job(ci: &CiSystem) -> Option<Value> {
    Some(commit(&from_environment(ci.commit)?, from_environment(ci.repository)))
}

fn commit(id: &str, repository: Option<String>) -> Value {
    let mut commit = json!({ "name": "source", "digest": { "gitCommit": id } });
    if let Some(uri) = repository.as_deref().and_then(repository_uri) {
        commit["uri"] = json!(uri);
    }
    commit
}

/// A git remote as a URI, without the token that CI systems put into it. A local path has none.
fn repository_uri(remote: &str) -> Option<String> {
    let url = if remote.contains("://") {
        remote.to_owned()
    } else {
        let (host, path) = remote.split_once(':')?;
        format!("ssh://{host}/{}", path.trim_start_matches('/'))
    };
    let url = without_secrets(&url);
    (!url.is_empty()).then(|| format!("git+{url}"))
}

/// What git prints, or `None` if it is not installed or fails.
fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").arg("--no-optional-locks").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Fills in each `{NAME}` of `template`. `None` if one of those variables is not set.
fn from_environment(template: &str) -> Option<String> {
    let mut text = String::new();
    for (index, part) in template.split(['{', '}']).enumerate() {
        let is_variable = index % 2 == 1;
        text += &if is_variable { std::env::var(part).ok()? } else { part.to_owned() };
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_is_named_without_its_login() {
        let cases = [
            ("https://ci:secret@git.example/a/b.git", Some("git+https://git.example/a/b.git")),
            ("git@git.example:a/b.git", Some("git+ssh://git.example/a/b.git")),
            ("../elsewhere", None),
        ];
        for (remote, uri) in cases {
            assert_eq!(repository_uri(remote).as_deref(), uri);
        }
    }
}
