//! A real API server and controller manager that a guest's `kubeadm join` can join.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::forms::form;
use crate::images::rig::shell;
use crate::support::cluster::{ADDRESS_FOR_GUESTS, Cluster};
use crate::support::platform::Platform;
use crate::support::process::{Daemon, wait_for};
use crate::support::{Run, tools, write};

pub(super) struct ControlPlane {
    _controllers: Daemon,
    pub(super) cluster: Cluster,
}

impl ControlPlane {
    pub(super) fn start() -> Self {
        let cluster = Cluster::for_kubeadm();
        let folder = cluster.folder();
        let authority = BASE64_STANDARD.encode(fs_err::read(folder.join("certificate")).unwrap());
        let objects = write(folder.join("objects"), form("cluster.yaml", &[("CA", &authority)]));
        cluster.kubectl().args(["create", "-f"]).arg(objects).succeeds();

        let mut manager = Command::new(tools().join("kubernetes/bin/kube-controller-manager"));
        manager.current_dir(folder).args([
            "--kubeconfig=kubeconfig",
            "--controllers=bootstrapsigner,csrapproving,csrsigning",
            "--cluster-signing-cert-file=certificate",
            "--cluster-signing-key-file=key",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        let controllers = Daemon::start(&mut manager, &folder.join("controllers.log"));
        Self { _controllers: controllers, cluster }
    }

    /// The hash by which kubeadm knows the cluster's CA.
    pub(super) fn ca_hash(&self) -> String {
        let hash =
            "openssl x509 -pubkey -in certificate | openssl pkey -pubin -outform der | sha256sum";
        shell(self.cluster.folder(), hash)[..64].to_owned()
    }

    pub(super) fn offer_on(&self, platform: &mut Platform) {
        let connect = format!("socat - TCP:127.0.0.1:{}", self.cluster.port);
        platform.forward(&format!("{ADDRESS_FOR_GUESTS}:6443"), &connect);
    }

    /// Waits until the node called `name` has reported its address, and returns that.
    pub(super) fn address_of(&self, name: &str) -> String {
        let field = r#"--output=jsonpath={.status.addresses[?(@.type=="InternalIP")].address}"#;
        let address = || {
            let output = self.cluster.kubectl().args(["get", "node", name, field]).output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        };
        wait_for(&format!("the node {name}"), 90, || !address().is_empty());
        address()
    }
}
