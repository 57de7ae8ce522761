//! A chart that a build's manifests name crosses an air gap with it.

use crate::releases::builds::rig::Team;
use crate::support::Run;
use crate::transfers::rig::registry::Registry;
use crate::transfers::rig::tool;

/// Flux's objects for the chart `app` under `repository`.
fn objects(repository: &str) -> String {
    format!(
        "apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {{name: team, namespace: shop}}
spec: {{type: oci, url: 'oci://{repository}'}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {{name: app, namespace: shop}}
spec:
  chart:
    spec: {{chart: app, version: 1.0.0, sourceRef: {{kind: HelmRepository, name: team}}}}
"
    )
}

#[test]
fn helm_pulls_the_chart_from_the_site_under_the_name_in_the_sites_manifest() {
    let [upstream, staging, site] = [(); 3].map(|()| Registry::start());
    let addons = format!("[[addons]]\npath = 'flux.yaml'\nregistry = '{}/k8s'", staging.host);
    let team = Team::new("staging", &addons);
    let helm = |arguments: &str| {
        let mut helm = tool("helm-4", "helm");
        helm.args(arguments.split(' ')).current_dir(team.path("")).env("HOME", team.path("home"));
        helm.succeeds()
    };
    team.write("chart/Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\n");
    helm("package chart");
    helm(&format!("push app-1.0.0.tgz oci://{}/charts --plain-http", upstream.host));
    team.write("flux.yaml", objects(&upstream.image("charts")));
    let build = team.release("notes");
    team.builds("promote staging stable.txt --to usb").succeeds();
    drop((upstream, staging));

    let file = format!("[[addons]]\nregistry = '{}'\n[upload]\ndestination = 'site'", site.host);
    team.write("site.toml", file);
    team.builds("promote usb stable.txt --config site.toml").succeeds();
    team.builds("check site").succeeds();
    let repository = site.image("k8s/charts");
    let manifest = team.read(&format!("site/v1.32.3/{build}/site/addons/flux.yaml"));
    assert_eq!(manifest, objects(&repository));
    team.shell("mv app-1.0.0.tgz pushed.tgz");
    helm(&format!("pull oci://{repository}/app --version 1.0.0 --plain-http"));
    team.shell("cmp app-1.0.0.tgz pushed.tgz");
}
