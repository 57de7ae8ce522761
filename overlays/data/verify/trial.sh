#!/bin/bash
# Runs on the machine that a cloud's trial starts, checks the node, and prints the result on the console.
set -u

# cloud-init starts this script and waits for it, while the script waits for cloud-init. So it detaches.
[ $# = 1 ] || exec systemd-run --unit=kbake-trial "$0" detached

cd /var/lib/kbake-trial || exit
# shellcheck source=health.bash
. ./health.bash

if systemctl --quiet is-enabled docker.service 2>/dev/null; then echo docker; else echo containerd; fi >runtime

faults=
# Usage: check FAULT COMMAND... Records FAULT and the start of the command's output if the command fails.
check() {
    local output
    output=$("${@:2}" 2>&1) || faults+="$1: $(tr -s '\n\t ' ' ' <<<"$output" | cut -c -220); "
}
# cloud-init's warnings do not count, because a slow metadata service is enough to cause one.
check "cloud-init has failed" cloud_init_has_finished
check "the runtime does not answer" await 120 runtime_answers
check "kubelet is not the right one" kubelet_is_right
# kbake sends the file `secure-boot` only with a signed image.
[ ! -e secure-boot ] || check "Secure Boot is off" secure_boot_is_on

# A kernel message reaches whichever console this cloud has. Other output can split the line or push
# it out of the cloud's buffer, so the line has a mark at each end and is repeated.
while true; do
    echo "<2>$(<name) says [${faults:-passed}] $(<name) ends" >/dev/kmsg
    sleep 10
done
