# shellcheck shell=bash
# The checks that both `kbake verify` and a cloud's trial run. The files `runtime` and `kubernetes`
# in the current folder say what to expect.

await() {
    local end=$((SECONDS + $1))
    while ((SECONDS < end)) && ! "${@:2}" >/dev/null 2>&1; do
        sleep 1
    done
    "${@:2}"
}

cloud_init_has_finished() {
    await 300 test -e /run/cloud-init/result.json || return
    grep -q '"errors": \[\]' /run/cloud-init/result.json || { cat /run/cloud-init/result.json && return 1; }
}

runtime_answers() {
    case $(<runtime) in
    containerd) ctr plugins list | awk '/cri/ { print $1, $2, $NF; seen = 1; if ($NF != "ok") bad = 1 } END { exit bad || !seen }' ;;
    docker) timeout 60 docker info | grep 'Storage Driver' ;;
    esac
}

kubelet_is_right() {
    kubelet --version | tee /dev/stderr | grep -qxF "Kubernetes $(<kubernetes)" &&
        systemctl --quiet is-enabled kubelet.service
}

secure_boot_is_on() {
    dmesg | grep -iE -o 'secure ?boot (enabled|disabled|could not)' | tee /dev/stderr | grep -qi enabled
}
