#!/bin/bash
# Sets up the runtime and kubelet as kops does: with its own programs and settings, and with units
# in /lib/systemd/system. The caller writes /var/lib/kubelet/kubeconfig.
set -eu

# kops's boot script unpacks its node program with xz.
echo nodeup | xz | xz --decompress

mkdir -p /etc/sysconfig
ln -f /usr/bin/kubelet /usr/local/bin/kubelet
cp /etc/containerd/config.toml /etc/containerd/config-kops.toml
echo 'DAEMON_ARGS="--kubeconfig=/var/lib/kubelet/kubeconfig --hostname-override=kops-node --cgroup-driver=systemd"' >/etc/sysconfig/kubelet

cat >/lib/systemd/system/containerd.service <<'END'
[Service]
Type=notify
ExecStart=/usr/bin/containerd -c /etc/containerd/config-kops.toml
Delegate=yes
KillMode=process
END
cat >/lib/systemd/system/kubelet.service <<'END'
[Unit]
After=containerd.service

[Service]
EnvironmentFile=/etc/sysconfig/kubelet
ExecStart=/usr/local/bin/kubelet "$DAEMON_ARGS"
Restart=always
END
systemctl daemon-reload
systemctl restart containerd kubelet
