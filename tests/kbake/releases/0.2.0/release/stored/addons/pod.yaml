apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  containers:
  - name: app
    image: registry.example/k8s/team/app:1
    resources:
      limits:
        memory: 200Mi
