//! The git commit and the CI job in which a release's job runs. Its receipt records them, since the
//! provenance may be signed much later, and from another checkout.

use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::config::without_secrets;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Origin {
    /// The commit, as an in-toto resource descriptor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) source: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) ci: Option<CiJob>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CiJob {
    pub(super) name: Option<String>,
    /// The URL of the run.
    pub(super) invocation: String,
    /// The URL of the workflow, runner or server.
    pub(super) builder: Option<String>,
}

impl Origin {
    pub(super) fn of_this_run() -> Self {
        let running = CI_SYSTEMS.iter().find_map(|it| Some((it, from_environment(it.invocation)?)));
        let source = checked_out_commit().or_else(|| commit_of_job(running.as_ref()?.0));
        let ci = running.map(|(system, invocation)| CiJob {
            name: from_environment(system.job),
            invocation,
            builder: from_environment(system.builder),
        });
        Self { source, ci }
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.source.is_none() && self.ci.is_none()
    }
}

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

/// The commit that holds the folder of `kbake.toml`, if git is installed and there is one.
fn checked_out_commit() -> Option<Value> {
    // An untracked folder inside some other repository did not come from that repository's commit.
    git(&["cat-file", "-e", "HEAD:./"])?;
    let mut commit = commit(&git(&["rev-parse", "HEAD"])?, git(&["remote", "get-url", "origin"]));
    let changes = git(&["status", "--porcelain", "--untracked-files=no"])?;
    commit["annotations"] = json!({ "trackedFilesModified": !changes.is_empty() });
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
