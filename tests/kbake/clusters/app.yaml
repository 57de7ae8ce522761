# The first object can be applied only after the next two, and the images are asked for as `latest`.
apiVersion: app.example/v1
kind: Greeting
metadata: {name: hello, namespace: app}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: greetings.app.example}
spec:
  group: app.example
  scope: Namespaced
  names: {kind: Greeting, plural: greetings}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: app}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web, namespace: app}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: web
        image: busybox
        command: [sh, -c, "trap exit TERM; httpd -p 80; sleep 1d & wait"]
        readinessProbe: {tcpSocket: {port: 80}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: once, image: "busybox:latest", imagePullPolicy: Always, command: ["true"]}
