use serde_json::json;

use super::*;

fn object(kind: &str, spec: Value, status: Value) -> Value {
    let metadata = json!({ "namespace": "n", "name": "a", "uid": kind, "generation": 2, "labels": { "app": "a" } });
    json!({ "kind": kind, "metadata": metadata, "spec": spec, "status": status })
}

fn pod_state(status: Value, warnings: Vec<Value>) -> State {
    Snapshot { pods: vec![object("Pod", json!({}), status)], warnings }.pod_named("n", "a")
}

fn waiting(reason: &str, restarts: u64) -> Value {
    json!({ "containerStatuses": [{
        "name": "c",
        "image": "r.test/a:1",
        "restartCount": restarts,
        "state": { "waiting": { "reason": reason, "message": "why" } },
        "lastState": { "terminated": { "exitCode": 137, "reason": "OOMKilled" } },
    }] })
}

#[test]
fn a_pod_is_given_up_only_for_a_fault_that_stays() {
    let on_its_way = State::Waiting("pod n/a is not ready".into());
    let unschedulable = json!({ "conditions": [{ "type": "PodScheduled", "reason": "Unschedulable", "message": "why" }] });
    let no_image = "pod n/a cannot get the image r.test/a:1, as no registry can be reached";
    let crashing = "c of pod n/a keeps exiting, with status 137 (OOMKilled)";
    for (status, expected) in [
        (json!({ "conditions": [{ "type": "Ready", "status": "True" }] }), State::Ready),
        (json!({ "phase": "Succeeded" }), State::Ready),
        (waiting("ContainerCreating", 0), on_its_way.clone()),
        (waiting("CrashLoopBackOff", 4), on_its_way),
        (waiting("CrashLoopBackOff", 5), State::Failed(crashing.into())),
        (waiting("ErrImagePull", 0), State::Failed(no_image.into())),
        (waiting("CreateContainerConfigError", 0), State::failing("pod n/a cannot start", "why")),
        (unschedulable, State::failing("pod n/a fits on no node", "why")),
    ] {
        assert_eq!(pod_state(status, Vec::new()), expected);
    }
}

#[test]
fn a_pending_pod_is_doubted_once_its_warning_repeats() {
    let state = |reason: &str, count: u64| {
        let warning = json!({ "involvedObject": { "uid": "Pod" }, "reason": reason, "count": count, "message": "why" });
        pod_state(json!({ "phase": "Pending" }), vec![warning])
    };
    let on_its_way = State::Waiting("pod n/a is not ready (why)".into());
    assert_eq!(state("FailedMount", 2), on_its_way);
    assert_eq!(state("NetworkNotReady", 30), on_its_way);
    assert_eq!(state("FailedMount", 3), State::failing("pod n/a cannot start", "why"));
}

#[test]
fn a_workload_is_available_only_when_its_newest_pods_are() {
    let deployment = |generation, replicas, updated, available| json!({ "observedGeneration": generation, "replicas": replicas, "updatedReplicas": updated, "availableReplicas": available });
    let daemons = |wanted, available| json!({ "observedGeneration": 2, "desiredNumberScheduled": wanted, "updatedNumberScheduled": wanted, "numberAvailable": available });
    for (kind, status, expected) in [
        ("Deployment", deployment(2, 2, 2, 2), true),
        ("Deployment", deployment(1, 2, 2, 2), false),
        ("Deployment", deployment(2, 3, 2, 2), false),
        ("Deployment", deployment(2, 2, 2, 1), false),
        ("DaemonSet", daemons(2, 2), true),
        ("DaemonSet", daemons(2, 1), false),
        ("DaemonSet", json!({}), false),
        ("StatefulSet", json!({ "observedGeneration": 2, "readyReplicas": 2 }), true),
        ("StatefulSet", json!({ "observedGeneration": 2 }), false),
        ("Job", json!({ "conditions": [{ "type": "Complete", "status": "True" }] }), true),
        ("Job", json!({ "active": 1 }), false),
    ] {
        let workload = object(kind, json!({ "replicas": 2 }), status);
        assert_eq!(is_available(&workload), expected, "{workload}");
    }
}

#[test]
fn a_workload_has_the_faults_of_its_own_pods() {
    let pods = vec![object("Pod", json!({}), waiting("ErrImagePull", 0))];
    let state = |app: &str| {
        let spec = json!({ "template": { "metadata": { "labels": { "app": app } } } });
        Snapshot { pods: pods.clone(), ..Snapshot::default() }.workload(&object(
            "Deployment",
            spec,
            json!({}),
        ))
    };
    assert!(matches!(state("a"), State::Failed(_)));
    assert_eq!(state("b"), State::failing("Deployment n/a is not available", "it has no pod"));
}
