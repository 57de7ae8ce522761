//! Applies the user's addons, and waits for their workloads.

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::api::Api;
use super::request::Addon;
use super::status::text;
use super::wait::{State, Waiter};

/// The API version and kind of each type of workload, and the JSON pointer to its pod's spec.
const WORKLOADS: [(&str, &str, &str); 7] = [
    ("v1", "Pod", "/spec"),
    ("v1", "ReplicationController", "/spec/template/spec"),
    ("apps/v1", "DaemonSet", "/spec/template/spec"),
    ("apps/v1", "Deployment", "/spec/template/spec"),
    ("apps/v1", "ReplicaSet", "/spec/template/spec"),
    ("apps/v1", "StatefulSet", "/spec/template/spec"),
    ("batch/v1", "Job", "/spec/template/spec"),
];
/// Parts of kubectl's error for an object whose CRD or namespace does not exist yet.
const NOT_YET_KNOWN: [&str; 2] = ["no matches for kind", "namespaces \""];
/// Parts of kubectl's error when the API server is busy.
const BUSY: [&str; 3] = ["deadline exceeded", "timed out", "TLS handshake timeout"];
/// Part of kubectl's error while the pod behind an admission webhook is still starting.
const NO_WEBHOOK_YET: &str = "failed calling webhook";

/// The objects of one addon, as the image's kubectl has parsed them.
pub(super) struct Objects<'a> {
    pub(super) name: &'a str,
    pub(super) all: Vec<Value>,
    /// Set to kubectl's output once the addon has been applied, so that it is not applied again.
    applied: OnceCell<String>,
}

impl<'a> Objects<'a> {
    pub(super) async fn read(api: Api<'_>, addon: &'a Addon) -> Result<Self> {
        // An empty local patch makes kubectl convert YAML to JSON, even for kinds that the server
        // lacks so far.
        let convert =
            ["patch", "--local", "--type=merge", "--patch={}", "--output=json", "--filename=-"];
        let json = api.kubectl(&convert, &addon.manifests).await;
        let json = json.with_context(|| format!("kubectl cannot read {}", addon.name))?;
        let stream = serde_json::Deserializer::from_str(&json).into_iter();
        let mut all: Vec<Value> = stream.collect::<Result<_, _>>()?;
        for object in &mut all {
            use_local_images(object);
            keep_when_finished(object);
        }
        Ok(Self { name: &addon.name, all, applied: OnceCell::new() })
    }

    async fn apply_once(&self, api: Api<'_>) -> Result<()> {
        // Apply on the server: a large CRD does not fit in the annotation of a client-side apply.
        // The server also refuses unknown fields, so kubectl's own validation, which takes minutes
        // under emulation, is off.
        let arguments =
            ["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-"];
        let apply = || async {
            let stream = String::from_iter(self.all.iter().map(|object| format!("{object}\n")));
            api.kubectl(&arguments, &stream).await
        };
        self.applied.get_or_try_init(apply).await.map(drop)
    }

    /// Waits until each workload is available. Returns a line that says how many there are.
    pub(super) async fn await_workloads(&self, api: Api<'_>, waiter: &Waiter) -> Result<String> {
        let workloads = Vec::from_iter(self.all.iter().filter(|it| pod_pointer(it).is_some()));
        let poll = || async {
            let (snapshot, mut states) = (api.snapshot().await?, Vec::new());
            for workload in &workloads {
                let path = api_path(workload);
                states.push(match api.get(&path).await? {
                    Value::Null => State::Failed(format!("{path} has been deleted")),
                    live => snapshot.workload(&live),
                });
            }
            Ok(State::worst(states))
        };
        waiter.until(poll).await?;
        Ok(format!("{} of {} objects are workloads", workloads.len(), self.all.len()))
    }
}

/// Applies the addons in order, and retries those that depend on something that is still starting.
pub(super) async fn apply(api: Api<'_>, addons: &[Objects<'_>], waiter: &Waiter) -> Result<()> {
    let round = || async {
        let mut states = Vec::new();
        for addon in addons {
            if let Err(error) = addon.apply_once(api).await {
                states.push(refusal(addon.name, &error.to_string()));
            }
        }
        if !states.is_empty() {
            // Stop retrying if a pod has failed for good, since it may be the webhook that is
            // awaited.
            let pods = api.snapshot().await?.pods_where(|_| true).into_iter();
            states.extend(pods.filter(|state| matches!(state, State::Failed(_))));
        }
        Ok(State::worst(states))
    };
    waiter.until(round).await
}

/// Decides from kubectl's error whether applying the addon is worth another try.
fn refusal(addon: &str, complaint: &str) -> State {
    let subject = format!("{addon} is refused");
    if complaint.contains(NO_WEBHOOK_YET) {
        State::Waiting(format!("{subject}: {complaint}"))
    } else if NOT_YET_KNOWN.iter().chain(&BUSY).any(|sign| complaint.contains(sign)) {
        State::failing(subject, complaint)
    } else {
        State::Failed(format!("{subject}: {complaint}"))
    }
}

fn pod_pointer(object: &Value) -> Option<&'static str> {
    let mut kinds = WORKLOADS.iter();
    let found =
        kinds.find(|(api, kind, _)| object["apiVersion"] == *api && object["kind"] == *kind);
    found.map(|(.., pointer)| *pointer)
}

/// The workload's path in the API. Its names need no escaping, since the server has accepted them.
fn api_path(workload: &Value) -> String {
    let (api, metadata) = (text(&workload["apiVersion"]), &workload["metadata"]);
    let root = if api == "v1" { "api" } else { "apis" };
    let namespace = Some(text(&metadata["namespace"])).filter(|it| !it.is_empty());
    let (namespace, name) = (namespace.unwrap_or("default"), text(&metadata["name"]));
    format!(
        "/{root}/{api}/namespaces/{namespace}/{}s/{name}",
        text(&workload["kind"]).to_lowercase()
    )
}

/// Changes the pull policy `Always`, which the tag `latest` implies, to `IfNotPresent`. The nodes
/// have the images but cannot reach a registry.
fn use_local_images(object: &mut Value) {
    let Some(pod) = pod_pointer(object).and_then(|pointer| object.pointer_mut(pointer)) else {
        return;
    };
    for list in ["initContainers", "containers"] {
        let containers = pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter_map(Value::as_object_mut) {
            let policy = container.entry("imagePullPolicy").or_insert(Value::Null);
            if policy.is_null() || policy == "Always" {
                *policy = "IfNotPresent".into();
            }
        }
    }
}

/// Removes a Job's `ttlSecondsAfterFinished`, so that it is still there to show whether it failed.
fn keep_when_finished(object: &mut Value) {
    if pod_pointer(object).is_some()
        && let Some(spec) = object["spec"].as_object_mut()
    {
        spec.remove("ttlSecondsAfterFinished");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_workloads_policy_to_pull_always_is_changed() {
        let object = |api: &str, policies: [Value; 3]| {
            let containers = policies.map(|policy| json!({ "imagePullPolicy": policy }));
            json!({ "apiVersion": api, "kind": "Job", "spec": { "template": { "spec": { "containers": containers } } } })
        };
        let written = || [Value::Null, "Always".into(), "Never".into()];
        let (mut job, mut foreign) =
            (object("batch/v1", written()), object("volcano.sh/v1", written()));
        use_local_images(&mut job);
        use_local_images(&mut foreign);
        assert_eq!(
            job,
            object("batch/v1", ["IfNotPresent", "IfNotPresent", "Never"].map(Value::from))
        );
        assert_eq!(foreign, object("volcano.sh/v1", written()));
    }

    #[test]
    fn a_job_stays_so_that_its_failure_shows() {
        let job = |spec| json!({ "apiVersion": "batch/v1", "kind": "Job", "spec": spec });
        let mut written = job(json!({ "backoffLimit": 0, "ttlSecondsAfterFinished": 0 }));
        keep_when_finished(&mut written);
        assert_eq!(written, job(json!({ "backoffLimit": 0 })));
    }

    #[test]
    fn only_a_refusal_that_can_pass_is_tried_again() {
        let state = |complaint| refusal("a", complaint);
        assert!(matches!(
            state(r#"failed calling webhook "w": connection refused"#),
            State::Waiting(_)
        ));
        assert!(matches!(
            state(r#"no matches for kind "Issuer" in version "v1""#),
            State::Failing { .. }
        ));
        assert!(matches!(state(r#"(NotFound): namespaces "n" not found"#), State::Failing { .. }));
        assert!(matches!(state(".spec.replica: field not declared in schema"), State::Failed(_)));
    }
}
