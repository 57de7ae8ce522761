#!/bin/bash
# What `kbake verify --cluster` has a node do. The first argument names one of these functions.
set -euo pipefail

export HOME=/root KUBECONFIG=/etc/kubernetes/admin.conf
cd /var/lib/kbake-verify

# Imports the archive that lies $2 bytes long at byte $1 of the third disk.
import_archive() {
    dd if=/dev/vdc bs=1M iflag=skip_bytes,count_bytes skip="$1" count="$2" status=none |
        { ctr --namespace k8s.io images import - && cat >/dev/null; }
}

# Gives the image $1 the other names too.
name_image() {
    ctr --namespace k8s.io images tag --force "$@"
}

# Runs `kubeadm $1` with the configuration on standard input. $2 is a patch for the static pods $3...
run_kubeadm() {
    local program
    cat >kubeadm.yaml
    mkdir -p patches
    for program in "${@:3}"; do
        echo "${2//PROGRAM/$program}" >"patches/$program.json"
    done
    kubeadm "$1" --config kubeadm.yaml 2>&1 | tee kubeadm.log >&2
    cat kubeadm.log
}

# Prints kubelet's last log line that matches $2, if there are at least $1 such lines.
keeps_saying() {
    grep -E "$2" complaints | tail -n "+$1" | tail -n 1 | grep .
}

# Prints the cause if the node has a fault that it cannot recover from. kubeadm itself would only
# wait.
why_stuck() {
    local found exits='command failed|Failed to start ContainerManager' no_pod='Failed to create sandbox for pod'
    # kubelet is meant to exit until kubeadm has written this file.
    local settings=/var/lib/kubelet/config.yaml
    [ -e $settings ] || return 0

    # kubelet names a cgroup for systemd as SLICE:PREFIX:NAME. Any other driver takes that for a path.
    found=$(grep -sh -m 1 '\.slice:' /proc/[0-9]*/cgroup || true)
    if [ -n "$found" ]; then
        echo "kubelet's cgroup driver is systemd, and the runtime's is not: set SystemdCgroup = true in /etc/containerd/config.toml"
        echo "A container is in the cgroup ${found%%$'\n'*}"
    # A container's log is named after the number of its restarts.
    elif found=$(compgen -G '/var/log/pods/*/*/[5-9].log'); then
        echo "a container keeps crashing:"
        tail --verbose --lines=5 "${found%%$'\n'*}"
    elif ! journalctl --unit=kubelet --output=cat --since="@$(stat --format=%Y $settings)" | grep -E "$exits|$no_pod" >complaints; then
        return 0
    elif found=$(keeps_saying 4 "$exits"); then
        echo "kubelet keeps exiting: $found"
    elif found=$(keeps_saying 16 "$no_pod"); then
        echo "the runtime starts no pod: $found"
    fi
}

# Writes the administrator's certificate and key to the file $1.
save_identity() {
    sed -nE 's/^ *client-(certificate|key)-data: //p' $KUBECONFIG | base64 --decode >"$1"
}

run_kubectl() {
    kubectl "$@"
}

# Runs probe.sh with the network and the files of the pod $1. kubectl would take ten times as long.
in_pod() {
    nsenter --net --mount --target "$(pgrep --full --oldest "^perl .* $1\$")" "$PWD/probe" "${@:2}"
}

# Sets up the pod network that is on standard input. The arguments are each other node's subnet and address.
bridge_pods() {
    while (($#)); do
        ip route replace "$1" via "$2"
        shift 2
    done
    # Write the file in place, because containerd does not notice one that is moved in from another
    # folder.
    cat >/etc/cni/net.d/10-kbake-verify.conflist
}

# Prints what keeps iptables, and so Services, from seeing packets between pods of this node.
bridge_fault() {
    local setting=/proc/sys/net/bridge/bridge-nf-call-iptables
    if [ ! -e $setting ]; then
        echo "the module br_netfilter is not loaded"
    elif [ "$(<$setting)" != 1 ]; then
        echo "net.bridge.bridge-nf-call-iptables is not 1"
    fi
}

# Wait a moment first, so that the agent can send its reply.
restart() {
    systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot
}

journal() {
    journalctl --no-pager --lines=20000 --unit="$1"
}

pod_logs() {
    tail --verbose --lines=2000 /var/log/pods/*/*/*.log
}

kubeadm_log() {
    cat kubeadm.log
}

"$@"
