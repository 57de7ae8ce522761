# A small network addon, with the parts of flannel's host-gw. BUSYBOX stands for an image.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: routes, namespace: kube-system}
spec:
  selector: {matchLabels: {app: routes}}
  template:
    metadata: {labels: {app: routes}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes:
      - {name: cni, hostPath: {path: /etc/cni/net.d}}
      containers:
      - name: routes
        image: BUSYBOX
        securityContext: {capabilities: {add: [NET_ADMIN]}}
        volumeMounts: [{name: cni, mountPath: /cni}]
        env:
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        command:
        - sh
        - -ec
        - |
          for host in 10 11 12; do
            [ $host = ${NODE##*.} ] || ip route replace 10.244.1$host.0/24 via ${NODE%.*}.$host
          done
          ipam='{"type": "host-local", "subnet": "10.244.1'${NODE##*.}'.0/24"}'
          echo '{"cniVersion": "0.4.0", "name": "own", "plugins": [{"type": "bridge", "isDefaultGateway": true, "ipam": '$ipam'}]}' >/cni/draft
          mv /cni/draft /cni/20-own.conflist
          trap exit TERM
          sleep 1d & wait
