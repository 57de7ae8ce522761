apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  domain: old.local
