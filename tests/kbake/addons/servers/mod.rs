//! What kbake writes, put to a real API server.

mod charts;

use serde_json::{Value, json};

use super::{GUARANTEED, addons, folder_of};
use crate::support::Run;
use crate::support::cluster::Cluster;

#[test]
fn the_api_server_accepts_the_builtin_addons_and_edited_resources() {
    let cluster = Cluster::start();
    let job = "apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  template:
    spec:
      restartPolicy: Never
      initContainers: [{name: big, image: a, resources: {requests: {memory: 1Gi}, limits: {cpu: 0.5}}}]
      containers:
      - name: bare
        image: b
";
    let folder = folder_of(&[("job.yaml", job)]);
    let apply = |options: &str| {
        let stream = folder.path().join("stream");
        std::fs::write(&stream, addons(&folder, options).succeeds()).unwrap();
        let mut kubectl = cluster.kubectl();
        kubectl.args(["apply", "--validate=strict", "--output=json", "--filename"]).arg(stream);
        kubectl
    };
    let stored = |options: &str| serde_json::from_str::<Value>(&apply(options).succeeds()).unwrap();

    let list = stored("--registry r.io --set grains.cloud=aws");
    let pods = list["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|item| item.pointer("/spec/template/spec"));
    let containers: Vec<_> = pods.map(|pod| &pod["containers"][0]).collect();
    assert_eq!(containers.len(), 2);
    for container in containers {
        assert!(container["image"].as_str().unwrap().starts_with("r.io/"));
        assert_eq!(
            container["resources"]["limits"],
            json!({"memory": container["resources"]["requests"]["memory"]})
        );
    }
    for cloud in ["gce", "azure", "openstack"] {
        stored(&format!(
            "--set grains.cloud={cloud} --set pillar.storage_class={cloud} --set pillar.logging_host=logs"
        ));
    }
    apply("--set pillar.dns_server=nowhere").fails(1, &["clusterIP"]);

    let job = stored(&format!("job.yaml {GUARANTEED}"));
    let expected =
        json!({"limits": {"memory": "1Gi"}, "requests": {"cpu": "500m", "memory": "1Gi"}});
    assert_eq!(job["spec"]["template"]["spec"]["initContainers"][0]["resources"], expected);
}
