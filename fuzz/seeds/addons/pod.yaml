kind: Pod
metadata: {name: a}
spec:
  containers:
  - name: a
    image: &i k8s.gcr.io/pause:3 # note
    args: ["--image=ghcr.io/x/y:2"]
    env: [{name: A_IMAGE, value: *i}]
    resources: &r
      limits:
        cpu: 100m
      requests: {memory: 1Gi}
  initContainers:
  - {name: b, "image": "busybox", resources: {<<: *r}}
