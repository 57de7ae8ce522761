//! A real kube-apiserver and etcd on loopback.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use super::process::{Daemon, free_port, wait_for};
use super::{Run, tools};

/// Makes the administrator's self-signed certificate, which is its own CA. kubelet refuses a
/// kubeconfig that has only a token.
const MAKE_CERTIFICATE: &str = "req -x509 -newkey rsa:2048 -nodes -subj /O=system:masters/CN=admin -keyout key -out certificate";

/// The address at which a guest on a [`super::platform::Platform`] finds the API server.
pub(crate) const ADDRESS_FOR_GUESTS: &str = "168.63.0.100";

pub(crate) struct Cluster {
    pub(crate) port: u16,
    release: &'static str,
    _servers: [Daemon; 2],
    folder: TempDir,
}

impl Cluster {
    /// Starts today's Kubernetes.
    pub(crate) fn start() -> Self {
        Self::of("kubernetes")
    }

    /// Starts the Kubernetes that a list in tests/needs installs.
    pub(crate) fn of(release: &'static str) -> Self {
        Self::with_flags(release, &[])
    }

    /// Starts a cluster that takes bootstrap tokens and nodes' certificates, and whose own
    /// certificate a guest can check.
    pub(crate) fn for_kubeadm() -> Self {
        let flags = [
            "--authorization-mode=Node",
            "--enable-bootstrap-token-auth",
            "--tls-cert-file=certificate",
            "--tls-private-key-file=key",
        ];
        Self::with_flags("kubernetes", &flags)
    }

    fn with_flags(release: &'static str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let port = free_port();
        let [client, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let name = ["-addext", &format!("subjectAltName=IP:{ADDRESS_FOR_GUESTS}")];
        Command::new("openssl")
            .args(MAKE_CERTIFICATE.split(' '))
            .args(name)
            .current_dir(path)
            .succeeds();
        fs_err::write(path.join("kubeconfig"), kubeconfig(path, &format!("127.0.0.1:{port}")))
            .unwrap();

        let mut etcd = Command::new(tools().join("kubernetes/bin/etcd"));
        etcd.current_dir(path).args([
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]);
        let mut apiserver = Command::new(tools().join(release).join("bin/kube-apiserver"));
        apiserver
            .current_dir(path)
            .args([format!("--etcd-servers={client}"), format!("--secure-port={port}")])
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--cert-dir=.",
                "--client-ca-file=certificate",
                "--authorization-mode=RBAC",
                "--allow-privileged",
                "--service-cluster-ip-range=10.96.0.0/12",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=key",
                "--service-account-signing-key-file=key",
                // No controller manager runs to make each namespace's default account.
                "--disable-admission-plugins=ServiceAccount",
            ])
            .args(flags);
        let servers = [
            Daemon::start(&mut etcd, &path.join("etcd.log")),
            Daemon::start(&mut apiserver, &path.join("apiserver.log")),
        ];
        let cluster = Self { port, release, _servers: servers, folder };
        wait_for("kube-apiserver", 180, || {
            let answers = |path| cluster.kubectl().args(["get", "--raw", path]).output().unwrap();
            ["/readyz", "/api/v1/namespaces/default"]
                .map(answers)
                .iter()
                .all(|o| o.status.success())
        });
        cluster
    }

    /// The folder with the files `certificate`, `key` and `kubeconfig`.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The administrator's kubeconfig, for a machine that reaches the cluster at `address`.
    pub(crate) fn kubeconfig(&self, address: &str) -> String {
        kubeconfig(self.folder.path(), address)
    }

    /// kubectl, as this cluster's administrator.
    pub(crate) fn kubectl(&self) -> Command {
        let mut command = Command::new(tools().join(self.release).join("bin/kubectl"));
        let folder = self.folder.path();
        command.env("KUBECONFIG", folder.join("kubeconfig")).env("HOME", folder);
        command
    }
}

fn kubeconfig(folder: &Path, address: &str) -> String {
    let encoded = |name| BASE64_STANDARD.encode(fs_err::read(folder.join(name)).unwrap());
    let user = serde_json::json!({ "client-certificate-data": encoded("certificate"), "client-key-data": encoded("key") });
    serde_json::json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{
            "name": "test",
            "cluster": { "server": format!("https://{address}"), "insecure-skip-tls-verify": true },
        }],
        "users": [{ "name": "test", "user": user }],
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        "current-context": "test",
    })
    .to_string()
}
