//! The pods' network: an addon's if there is one, and else the bridge plugin with plain routes.

use anyhow::Result;
use serde_json::{Value, json};

use super::nodes::{Node, Nodes};
use super::status::{items, text};

/// The pods' subnet. It is the one that flannel assumes; Calico and Cilium read kubeadm's or use
/// their own.
pub(super) const POD_SUBNET: &str = "10.244.0.0/16";
const CNI_FOLDERS: [&str; 2] = ["/etc/cni", "/etc/cni/net.d"];
/// CNI plugins that write to the CNI folder too, but only extend a network that something else
/// provides.
const CHAINED_PLUGINS: [&str; 4] = ["istio-cni", "linkerd-cni", "multus", "whereabouts"];

/// Whether `object` will give each node a network configuration.
pub(super) fn is_provided_by(object: &Value) -> bool {
    // Calico's operator creates the network's DaemonSet from an `Installation`.
    if object["kind"] == "Installation" {
        return text(&object["apiVersion"]).starts_with("operator.tigera.io/");
    }
    let is_cni_folder =
        |volume: &Value| match text(&volume["hostPath"]["path"]).trim_end_matches('/') {
            // Weave mounts all of /etc.
            "/etc" => volume["name"] == "cni-conf",
            path => CNI_FOLDERS.contains(&path),
        };
    let name = text(&object["metadata"]["name"]);
    object["kind"] == "DaemonSet"
        && items(&object["spec"]["template"]["spec"]["volumes"]).iter().any(is_cni_folder)
        && !CHAINED_PLUGINS.iter().any(|plugin| name.contains(plugin))
}

/// Configures the bridge plugin on `node`, and adds routes to the other nodes' pods. The routes are
/// lost at a reboot.
pub(super) async fn bridge(node: &Node, nodes: &Nodes) -> Result<()> {
    let plugin = json!({
        "type": "bridge",
        "isDefaultGateway": true,
        "hairpinMode": true,
        "ipam": { "type": "host-local", "subnet": subnet(node) },
    });
    let ports = json!({ "type": "portmap", "capabilities": { "portMappings": true } });
    let network =
        json!({ "cniVersion": "0.4.0", "name": "kbake-verify", "plugins": [plugin, ports] });

    let others = nodes.iter().filter(|other| other.name != node.name);
    let routes =
        Vec::from_iter(others.flat_map(|other| [subnet(other), other.address.to_string()]));
    let command =
        Vec::from_iter(["bridge_pods"].into_iter().chain(routes.iter().map(String::as_str)));
    node.run_with(&command, &network.to_string()).await.map(drop)
}

fn subnet(node: &Node) -> String {
    let [.., host] = node.address.octets();
    POD_SUBNET.replace("0.0/16", &format!("{host}.0/24"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_addon_is_known_by_the_folder_that_it_writes_to() {
        let daemons = |name: &str, volume: &str, path: &str| {
            let volumes = [json!({ "name": volume, "hostPath": { "path": path } })];
            let spec = json!({ "template": { "spec": { "volumes": volumes } } });
            json!({ "kind": "DaemonSet", "metadata": { "name": name }, "spec": spec })
        };
        for (object, expected) in [
            (daemons("kube-flannel-ds", "cni", "/etc/cni/net.d"), true),
            (daemons("own", "cni", "/etc/cni/"), true),
            (daemons("weave-net", "cni-conf", "/etc"), true),
            (json!({ "apiVersion": "operator.tigera.io/v1", "kind": "Installation" }), true),
            (daemons("kube-multus-ds", "cni", "/etc/cni/net.d"), false),
            (daemons("auditor", "etc", "/etc"), false),
            (daemons("fluentd", "logs", "/var/log"), false),
        ] {
            assert_eq!(is_provided_by(&object), expected, "{object}");
        }
    }
}
