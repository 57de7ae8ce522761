//! Works out from the API server's objects whether a node, a pod or a workload is ready.

use serde_json::Value;

use super::wait::State;

/// The reasons for which a container waits when its image is missing. They are final here, as the
/// nodes cannot reach a registry.
const IMAGE_FAULTS: [&str; 4] =
    ["ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName"];
const CONTAINER_FAULTS: [&str; 2] = ["CreateContainerConfigError", "CreateContainerError"];
/// The reasons of the warning events for a pod that cannot start. A healthy pod often gets one or
/// two.
const START_FAULTS: [&str; 3] = ["FailedAttachVolume", "FailedCreatePodSandBox", "FailedMount"];
const USUAL_WARNINGS: u64 = 2;
/// How often a container may restart, since some exit until a dependency is up. Five restarts take
/// 150 s.
const MOST_RESTARTS: u64 = 5;

/// Every pod of the cluster and every warning event, at one moment.
#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) pods: Vec<Value>,
    pub(super) warnings: Vec<Value>,
}

impl Snapshot {
    /// The state of each pod that is `wanted` and not being deleted.
    pub(super) fn pods_where(&self, wanted: impl Fn(&Value) -> bool) -> Vec<State> {
        let living = self.pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        living.filter(|pod| wanted(pod)).map(|pod| self.pod(pod)).collect()
    }

    /// The state of the pod `name` in `namespace`.
    pub(super) fn pod_named(&self, namespace: &str, name: &str) -> State {
        let is_it = |pod: &Value| {
            pod["metadata"]["namespace"] == namespace && pod["metadata"]["name"] == name
        };
        let absent = || State::Waiting(format!("there is no pod {namespace}/{name}"));
        self.pods_where(is_it).pop().unwrap_or_else(absent)
    }

    fn pod(&self, pod: &Value) -> State {
        let (title, status) = (title("pod", pod), &pod["status"]);
        if status["phase"] == "Succeeded" || condition(pod, "Ready")["status"] == "True" {
            return State::Ready;
        }
        let scheduled = condition(pod, "PodScheduled");
        if scheduled["reason"] == "Unschedulable" {
            return State::failing(format!("{title} fits on no node"), text(&scheduled["message"]));
        }
        // A failed pod is final only if it has no owner, since a controller would replace it.
        if status["phase"] == "Failed" && pod["metadata"]["ownerReferences"].is_null() {
            return State::Failed(format!("{title} has failed {}", text(&status["message"])));
        }

        let hindrances = self.warnings_about(pod).filter(|it| is_any(&it["reason"], &START_FAULTS));
        let count: u64 = hindrances.clone().map(|it| it["count"].as_u64().unwrap_or(1)).sum();
        let own = match hindrances.max_by_key(|it| text(&it["lastTimestamp"])) {
            Some(last) if status["phase"] == "Pending" && count > USUAL_WARNINGS => {
                State::failing(format!("{title} cannot start"), text(&last["message"]))
            }
            _ => State::Waiting(format!("{title} is not ready{}", self.last_warning(pod))),
        };
        let containers = items(&status["initContainerStatuses"])
            .iter()
            .chain(items(&status["containerStatuses"]));
        State::worst(containers.filter_map(|it| container_fault(&title, it)).chain([own]))
    }

    /// The state of a Deployment, DaemonSet, StatefulSet, ReplicaSet, ReplicationController, Job or Pod.
    pub(super) fn workload(&self, workload: &Value) -> State {
        let kind = text(&workload["kind"]);
        if kind == "Pod" {
            return self.pod(workload);
        }
        if is_available(workload) {
            return State::Ready;
        }
        let title = title(kind, workload);
        let failure = condition(workload, "Failed");
        if failure["status"] == "True" {
            return State::Failed(format!("{title} has failed: {}", text(&failure["message"])));
        }

        let pods = self.pods_where(|pod| is_pod_of(workload, pod));
        if pods.is_empty() {
            let refusal = text(&condition(workload, "ReplicaFailure")["message"]);
            let fault = format!("it has no pod{}{}", note(refusal), self.last_warning(workload));
            return State::failing(format!("{title} is not available"), fault);
        }
        match State::worst(pods) {
            State::Ready => State::Waiting(format!("{title} is not available")),
            state => state,
        }
    }

    fn warnings_about(&self, object: &Value) -> impl Iterator<Item = &Value> + Clone {
        let uid = &object["metadata"]["uid"];
        self.warnings.iter().filter(move |warning| warning["involvedObject"]["uid"] == *uid)
    }

    fn last_warning(&self, object: &Value) -> String {
        let last = self.warnings_about(object).max_by_key(|it| text(&it["lastTimestamp"]));
        note(last.map_or("", |warning| text(&warning["message"])))
    }
}

fn container_fault(pod: &str, container: &Value) -> Option<State> {
    let (name, waiting) = (text(&container["name"]), &container["state"]["waiting"]);
    let restarts = container["restartCount"].as_u64().unwrap_or(0);
    if is_any(&waiting["reason"], &IMAGE_FAULTS) {
        let image = text(&container["image"]);
        Some(State::Failed(format!(
            "{pod} cannot get the image {image}, as no registry can be reached"
        )))
    } else if waiting["reason"] == "CrashLoopBackOff" && restarts >= MOST_RESTARTS {
        let ended = &container["lastState"]["terminated"];
        let how = format!("status {}{}", ended["exitCode"], note(text(&ended["reason"])));
        Some(State::Failed(format!("{name} of {pod} keeps exiting, with {how}")))
    } else if is_any(&waiting["reason"], &CONTAINER_FAULTS) {
        Some(State::failing(format!("{pod} cannot start"), text(&waiting["message"])))
    } else {
        None
    }
}

/// Whether a rollout is over, by the rules of `kubectl rollout status`.
fn is_available(workload: &Value) -> bool {
    let status = |field: &str| workload["status"][field].as_u64().unwrap_or(0);
    let replicas = workload["spec"]["replicas"].as_u64().unwrap_or(1);
    let is_seen = Some(status("observedGeneration")) >= workload["metadata"]["generation"].as_u64();
    match text(&workload["kind"]) {
        "Job" => {
            condition(workload, "Complete")["status"] == "True"
                || workload["spec"]["suspend"] == true
        }
        _ if !is_seen => false,
        "Deployment" => {
            ["replicas", "updatedReplicas", "availableReplicas"].map(status) == [replicas; 3]
        }
        "DaemonSet" => {
            let wanted = status("desiredNumberScheduled");
            ["updatedNumberScheduled", "numberAvailable"].map(status) == [wanted; 2]
        }
        _ => status("readyReplicas") == replicas,
    }
}

fn is_pod_of(workload: &Value, pod: &Value) -> bool {
    let mut labels =
        workload["spec"]["template"]["metadata"]["labels"].as_object().into_iter().flatten();
    pod["metadata"]["namespace"] == workload["metadata"]["namespace"]
        && labels.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}

/// Why `node` is not Ready, if it is not.
pub(super) fn node_fault(node: &Value) -> Option<&str> {
    let ready = condition(node, "Ready");
    if ready["status"] != "True" {
        return Some(ready["message"].as_str().unwrap_or("it has not reported"));
    }
    // Also wait for this taint to go. Until then, a DaemonSet leaves the node out and would look
    // complete.
    let mut taints = items(&node["spec"]["taints"]).iter();
    taints.any(|it| it["key"] == "node.kubernetes.io/not-ready").then_some("it is still tainted")
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

fn title(kind: &str, object: &Value) -> String {
    let metadata = &object["metadata"];
    format!("{kind} {}/{}", text(&metadata["namespace"]), text(&metadata["name"]))
}

fn note(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(" ({text})") }
}

fn is_any(value: &Value, texts: &[&str]) -> bool {
    texts.contains(&text(value))
}

pub(super) fn is_on_host_network(pod: &Value) -> bool {
    pod["spec"]["hostNetwork"] == true
}

/// A field's text. The API server leaves out a field that is empty.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A field's items. The API server leaves out a list that is empty.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests;
