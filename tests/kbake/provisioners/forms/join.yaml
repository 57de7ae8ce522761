## template: jinja
#cloud-config
write_files:
  - path: /run/kubeadm/kubeadm-join-config.yaml
    owner: root:root
    permissions: "0640"
    content: |
      apiVersion: kubeadm.k8s.io/v1beta4
      kind: JoinConfiguration
      discovery:
        bootstrapToken:
          apiServerEndpoint: 168.63.0.100:6443
          token: abcdef.0123456789abcdef
          caCertHashes: ["sha256:@CA_HASH@"]
      nodeRegistration:
        name: "{{ @NODE_NAME@ }}"
  - path: /run/cluster-api/placeholder
    content: This file makes the folder.
runcmd:
  # In a closed network, QEMU's DHCP server names no router, and kubelet finds its address by one.
  - ip route | grep -q ^default || ip route add default via 168.63.0.2
  - kubeadm join --config /run/kubeadm/kubeadm-join-config.yaml && echo success >/run/cluster-api/bootstrap-success.complete
