//! The rules that give an image its new name.

use anyhow::Result;

use super::assert_refused;
use crate::{Layout, Mapping, Rules};

/// Reads rules written as `option value` pairs.
fn mapping(options: &str) -> Result<Mapping> {
    let mut rules = Rules::default();
    for &[option, value] in options.split(' ').collect::<Vec<_>>().as_chunks().0 {
        match option {
            "keep" => rules.keep.push(value.into()),
            "map" => rules.map.push(value.into()),
            "registry" => rules.registry = Some(value.into()),
            "variable" => rules.kubernetes_registry = Some(value.into()),
            "zone" => rules.gce_zone = Some(value.into()),
            "region" => rules.region = Some(value.into()),
            _ => rules.layout = if value == "host" { Layout::Host } else { Layout::Flat },
        }
    }
    Mapping::new(&rules)
}

#[test]
fn each_rule_gives_its_name_and_a_second_run_none() {
    const PAUSE: &str = "gcr.io/google_containers/pause:2";
    let cases = [
        ("registry r.io/m/", PAUSE, "r.io/m/pause:2"),
        ("registry r.io", "asia.gcr.io/google-containers/a/b", "r.io/a/b"),
        ("registry r.io", "gcr.io/google_containers2/a", "r.io/google_containers2/a"),
        ("registry r.io/m", "r.io/more/a", "r.io/m/more/a"),
        ("registry docker.io/me", "me/a", ""),
        ("registry r.io layout host", "busybox", "r.io/docker.io/library/busybox"),
        ("registry r.io layout host", PAUSE, "r.io/gcr.io/google_containers/pause:2"),
        ("registry r.io layout host", "old.example:8443/a", "r.io/old.example-8443/a"),
        ("registry r.io layout flat", "registry.k8s.io/coredns/coredns", "r.io/coredns-coredns"),
        ("registry r.io layout flat", "quay.io/a/b:1", "r.io/quay.io-a-b:1"),
        ("registry r.io layout flat", "calico/node", "r.io/calico-node"),
        ("registry {region}.r.io region eu-1", "a/b", "eu-1.r.io/a/b"),
        (
            "map docker.io={region}.r.io/hub region eu registry x.io",
            "busybox",
            "eu.r.io/hub/library/busybox",
        ),
        ("map quay.io=a.io map quay.io/x=b.io", "quay.io/x/y", "b.io/y"),
        ("map quay.io=a.io map quay.io/x=b.io", "quay.io/xx/y", "a.io/xx/y"),
        ("map gcr.io=gcr.io/mirror", "gcr.io/a/b", "gcr.io/mirror/a/b"),
        ("map gcr.io=x.io registry gcr.io/mine", "a/b", "gcr.io/mine/a/b"),
        ("map nginx=r.io/web", "nginx:1", "r.io/web:1"),
        ("keep calico registry r.io", "calico/node", ""),
        ("keep quay.io/x map quay.io=a.io", "quay.io/x/y", ""),
        ("keep quay.io map quay.io=a.io", "quay.io/x/y", ""),
        ("keep quay.io map quay.io/x=a.io", "quay.io/x/y", "a.io/y"),
        ("registry r.io variable v.io zone asia-east1-a", PAUSE, "r.io/pause:2"),
        ("variable v.io zone asia-east1-a", PAUSE, "v.io/pause:2"),
        ("variable v.io", "quay.io/a/b", ""),
        ("variable eu.gcr.io/google_containers", PAUSE, "eu.gcr.io/google_containers/pause:2"),
        ("zone europe-west1-b", PAUSE, "eu.gcr.io/google_containers/pause:2"),
        ("zone asia-east1-a", PAUSE, "asia.gcr.io/google_containers/pause:2"),
        ("zone us-central1-f", PAUSE, ""),
        ("zone europe-west1-b", "registry.k8s.io/pause", ""),
        ("zone europe-west1-b", "gcr.io/other/a", ""),
    ];
    for (options, image, expected) in cases {
        let mapping = mapping(options).unwrap();
        let new = mapping.apply(image).unwrap().map(|new| new.to_string());
        assert_eq!(new.as_deref().unwrap_or_default(), expected, "{options}: {image}");
        assert_eq!(
            mapping.apply(new.as_deref().unwrap_or(image)).unwrap(),
            None,
            "{options}: {image}"
        );
    }
}

#[test]
fn bad_rules_are_refused() {
    let cases = [
        ("registry https://r.io", "leave out the scheme: r.io"),
        ("registry me", "docker.io/me"),
        ("registry r.io/Team", "lower-case"),
        ("registry r.io/a:1", "no tag"),
        ("registry r.io\nkind:", "HOST[:PORT]"),
        ("registry [::1]:5000", "host name"),
        ("variable r.io#", "KUBE_ADDON_REGISTRY"),
        ("registry {region}.r.io", "with `region`"),
        ("registry r.io region eu", "no option contains {region}"),
        ("registry r.io/{region} region a,b", "not a registry"),
        ("map quay.io", "FROM=TO"),
        ("map =r.io", "not a registry"),
        ("map a.io=b.io map a.io=c.io", "both b.io and c.io"),
        ("map a.io=b.io map b.io=c.io", "straight"),
        ("zone europe-west1", "not a zone"),
        ("zone us-east-1a", "not a zone"),
        ("zone eruope-west1-b", "not a zone"),
    ];
    for (options, phrase) in cases {
        assert_refused(mapping(options), phrase);
    }
}
