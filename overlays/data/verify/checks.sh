#!/bin/bash
# Runs in the guest at each boot of `kbake verify`, and reports on a port of its own.
set -u

# cloud-init starts this script and waits for it, while the script waits for cloud-init. So it
# detaches, and passes on the microseconds since the kernel started.
[ $# = 1 ] || exec systemd-run --unit=kbake-verify "$0" "$(awk '{ printf "%.0f", $1 * 1e6 }' /proc/uptime)"

# Each file here holds one thing that image.json says.
cd /var/lib/kbake-verify || exit
# shellcheck source=health.bash
. ./health.bash

report=/dev/virtio-ports/kbake-report

# Usage: check NAME COMMAND... Reports whether the command succeeds, and what it printed.
check() {
    local output verdict=pass
    output=$("${@:2}" 2>&1) || verdict=fail
    printf '%s\t%s\t%s\n' $verdict "$1" "$(tr -s '\n\t ' ' ' <<<"$output" | cut -c -600)" >$report
}

# Newer versions of cloud-init list warnings apart from errors. `cloud-init status` fails for
# either, and so does this check.
cloud_init_is_clean() {
    cloud_init_has_finished && ! grep -A 2 -E '"(WARNING|ERROR|CRITICAL)": \[' /run/cloud-init/status.json
}

entry_is_mounted() {
    local entry
    entry=$(grep -w /mnt/verify /etc/fstab) || { echo "cloud-init wrote no entry into fstab" && return 1; }
    echo "fstab has: $entry"
    mountpoint -q /mnt/verify
}

has_started() {
    ! systemctl is-system-running | grep -Ex 'initializing|starting'
}

no_unit_failed() {
    await 400 has_started || { systemctl list-jobs --no-legend && return 1; }
    # systemd never calls a unit that keeps restarting failed, so look for that state too. Only
    # kubelet is meant to restart, until the node has joined a cluster.
    local units unit
    units=$(systemctl --state=failed,auto-restart --no-legend --plain | cut -d ' ' -f 1 | grep -vx kubelet.service) ||
        return 0
    echo "$units"
    for unit in $units; do
        journalctl --boot --no-pager --output=cat --lines=4 --unit="$unit"
    done
    return 1
}

root_has_grown() {
    local size
    size=$(($(stat --file-system --format '%b * %S' /)))
    echo "$((size >> 20)) MiB"
    ((size > $(<root-size)))
}

# Runs only kubeadm's preflight checks: a file in /var/lib/etcd makes `kubeadm init` stop after
# them. Before 1.13 there is no command for just those checks, and in later versions it also pulls
# images.
kubeadm_preflight() {
    local version output errors
    command -v kubeadm >/dev/null || { echo "the image has no kubeadm" && return; }
    version=--kubernetes-version=$(<kubernetes)
    [[ $version != *=v1.5.* ]] || version=--use-${version#--}
    mkdir -p /var/lib/etcd && touch /var/lib/etcd/kbake-verify
    # kubeadm needs a default route to find the node's address. The guest's network is closed, so
    # nothing gets out.
    ip route add default via 10.0.2.2 2>/dev/null
    output=$(HOME=/root timeout 300 kubeadm init "$version" 2>&1)
    rm /var/lib/etcd/kbake-verify

    grep -q '/var/lib/etcd is not empty' <<<"$output" || { tail -n 5 <<<"$output" && return 1; }
    errors=$(sed -n '/Some fatal errors occurred/,$p' <<<"$output" | grep $'^\t')
    # Ignore the errors that are about this virtual machine's size or state, and not about the
    # image.
    ! grep -Ev 'ERROR (NumCPU|Mem)|is not empty|is in use|already exists' <<<"$errors"
}

images_are_present() {
    local name missing=0 pinned
    [ "$(<runtime)" = docker ] ||
        pinned=$(ctr --namespace k8s.io images list --quiet 'labels."io.cri-containerd.pinned"==pinned') ||
        return
    while read -r name; do
        case $(<runtime) in
        containerd) grep -qxF "$name" <<<"$pinned" ;;
        docker) docker inspect "$name" >/dev/null ;;
        esac || { echo "$name is missing" && missing=1; }
    done <images
    ((missing == 0)) && echo "$(wc -l <images) names"
}

documents_are_in_place() {
    local path
    while read -r path; do
        [ -s "$path" ] || { echo "$path is missing" && return 1; }
        grep -qF "$path" /etc/motd || echo "(the motd does not name $path)"
        echo "${path##*/}"
    done <documents
}

ssh_answers() {
    timeout 60 head -n 1 </dev/tcp/127.0.0.1/22 | tr -d '\r' | grep ^SSH-
}

identity_is_kept() {
    cat /etc/machine-id /etc/ssh/ssh_host_*.pub | cmp --silent - identity ||
        { echo "the machine-id or a host key has changed" && return 1; }
}

# Reports the length of the boot's two phases, and then the slowest units.
report_times() {
    local in_systemd
    in_systemd=$(systemctl show --property=UserspaceTimestampMonotonic | cut -d = -f 2)
    {
        printf 'phase\t%s\t%sus\n' "the kernel and the initramfs" "$in_systemd"
        printf 'phase\t%s\t%sus\n' "systemd, until the user data's commands run" $(($1 - in_systemd))
        systemd-analyze blame | sed -nE 's/^ *(.*) ([^ ]+\.(service|mount))$/unit\t\2\t\1/p' | head -n 10
    } >$report
}

check "cloud-init is clean" cloud_init_is_clean
[ "$(<secure-boot)" = false ] || check "the kernel says that Secure Boot is on" secure_boot_is_on
if [ ! -e identity ]; then
    check "a mounts: entry with default options is mounted" entry_is_mounted
    check "no unit has failed" no_unit_failed
    report_times "$1"
    check "the root has grown" root_has_grown
    check "kubelet is the right one" kubelet_is_right
    check "the runtime answers" await 120 runtime_answers
    check "kubeadm's preflight checks pass" kubeadm_preflight
    check "the preloaded images are present" images_are_present
    check "source and licences are in place" documents_are_in_place
    cat /etc/machine-id /etc/ssh/ssh_host_*.pub >identity
else
    check "it is the same machine" identity_is_kept
    check "the runtime answers" await 120 runtime_answers
fi
check "SSH answers" await 60 ssh_answers
echo end >$report
systemctl --no-block poweroff
