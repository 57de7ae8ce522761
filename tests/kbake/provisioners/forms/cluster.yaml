# What `kubeadm init` leaves in a cluster for the nodes that join it.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Secret
    metadata: {name: bootstrap-token-abcdef, namespace: kube-system}
    type: bootstrap.kubernetes.io/token
    stringData:
      token-id: abcdef
      token-secret: 0123456789abcdef
      usage-bootstrap-authentication: "true"
      usage-bootstrap-signing: "true"
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: cluster-info, namespace: kube-public}
    data:
      kubeconfig: |
        apiVersion: v1
        kind: Config
        clusters:
          - name: ""
            cluster: {server: "https://168.63.0.100:6443", certificate-authority-data: "@CA@"}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: kubeadm-config, namespace: kube-system}
    data:
      ClusterConfiguration: |
        apiVersion: kubeadm.k8s.io/v1beta4
        kind: ClusterConfiguration
        kubernetesVersion: v1.32.3
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: kubelet-config, namespace: kube-system}
    data:
      kubelet: |
        apiVersion: kubelet.config.k8s.io/v1beta1
        kind: KubeletConfiguration
        cgroupDriver: systemd
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: joining}
    rules:
      - {apiGroups: [""], resources: [configmaps, nodes], verbs: [get]}
      - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get, list, watch]}
      - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/nodeclient], verbs: [create]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: joining}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joining}
    subjects: [{kind: Group, name: "system:bootstrappers"}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: discovery, namespace: kube-public}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joining}
    subjects: [{kind: User, name: "system:anonymous"}]
