#!/bin/bash
# Runs on the machine that a cloud's trial starts, and gives its verdict on the console.
set -u

# cloud-init starts this, and cannot finish until it returns.
[ $# = 1 ] || exec systemd-run --unit=kbake-trial "$0" detached

cd /var/lib/kbake-trial || exit
# shellcheck source=health.bash
. ./health.bash

if systemctl --quiet is-enabled docker.service 2>/dev/null; then echo docker; else echo containerd; fi >runtime

faults=
# Notes the fault $1, unless the rest succeeds as a command.
check() {
    local output
    output=$("${@:2}" 2>&1) || faults+="$1: $(tr -s '\n\t ' ' ' <<<"$output" | cut -c -220); "
}
# Its warnings do not count, as a metadata service that is slow to answer causes one.
check "cloud-init has failed" cloud_init_has_finished
check "the runtime does not answer" await 120 runtime_answers
check "kubelet is not the right one" kubelet_is_right

# The kernel knows which consoles this cloud has. Other output can split the line or push it out of
# what the cloud keeps, so it has a mark at each end and is repeated.
while true; do
    echo "<2>$(<name) says [${faults:-passed}] $(<name) ends" >/dev/kmsg
    sleep 10
done
