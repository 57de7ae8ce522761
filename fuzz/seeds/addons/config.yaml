kind: ConfigMap
data:
  pod.yaml: |
    containers:
    - image: quay.io/a/b:1
---
{"containers": [{"name": "a", "image": "a\/b", "resources": {}}]}
