# shellcheck shell=bash
# The steps that a rehearsal's script can take. They run among the image's files, in /run/form.

# Usage: put FILE TEXT.
put() {
    mkdir -p "${1%/*}"
    printf '%s\n' "$2" >"$1"
}

# Usage: first_boot DATA_SOURCE. Runs cloud-init's first two stages, with those modules of all its
# stages that need no real machine. cloud-init's warnings go to the file `warnings`.
first_boot() {
    put /sys/class/net/eth0/address 52:54:00:12:34:56
    put /sys/class/net/eth0/addr_assign_type 0
    put /sys/class/net/eth0/type 1
    put /sys/class/net/eth0/carrier 1
    put /sys/class/net/eth0/device/device 0x0001
    put /usr/local/bin/systemd-detect-virt $'#!/bin/sh\nexit 1'
    put /usr/local/bin/dmesg '#!/bin/sh'
    put /usr/local/bin/udevadm $'#!/bin/sh\n[ "$1" = control ] || exec /usr/bin/udevadm "$@"'
    # There is no cluster to join, so kubeadm only reads its configuration.
    put /usr/local/bin/kubeadm $'#!/bin/sh\nshift\nexec /usr/bin/kubeadm config validate "$@"'
    chmod +x /usr/local/bin/*
    put /etc/cloud/cloud.cfg.d/99-rehearsal.cfg "
datasource_list: [$1]
disable_network_activation: true
cloud_init_modules: [write_files, set_hostname, runcmd, scripts_user, install_hotplug]"
    [ ! -d seed ] || cp -r seed /var/lib/cloud
    ip link set lo up
    if [ -S /run/moto ]; then
        socat TCP-LISTEN:5000,bind=127.0.0.1,fork UNIX-CONNECT:/run/moto &>/dev/null &
    fi

    python3 /run/rehearsal/cloud_init.py init --local >&2
    python3 /run/rehearsal/cloud_init.py init >&2
    grep -E '\[(WARNING|ERROR)\]' /var/log/cloud-init.log >warnings || true
}

# Fails unless the user data has run its kubeadm, and prints the names of the node and of the host.
joined_as() {
    ! grep . warnings >&2 || return
    grep -qx success /run/cluster-api/bootstrap-success.complete
    echo "$(sed -n 's/^  name: //p' /run/kubeadm/kubeadm-join-config.yaml | xargs) on $(hostname)"
}

# Prints each line that systemd-networkd is given, after the name of the device that it is for.
network() {
    (cd /run/systemd/network && grep -r . | sed -E 's/^10-netplan-//; s/\.(network|netdev|link)[^:]*:/ /')
}

# Prints the events at which the settings have cloud-init configure the network, or `default`.
network_updates() {
    python3 -c 'from cloudinit import stages; print(stages.Init().cfg.get("updates", "default"))'
}

# Usage: azure_links CONTROLLER. Prints the folder in which udev links a disk on this controller of
# Hyper-V. The link's name needs a program, which udev does not run in a test.
azure_links() {
    local controller=/sys/devices/vmbus/$1
    local unit=$controller/host1/target1:0:0/1:0:0:3
    local disk=$unit/block/sdc
    mkdir -p /sys/bus/{scsi,vmbus} /sys/class/block
    put "$controller/device_id" "{$1}"
    put "$controller/uevent" ""
    put "$unit/uevent" DEVTYPE=scsi_device
    put "$disk/uevent" $'MAJOR=8\nMINOR=32\nDEVNAME=sdc\nDEVTYPE=disk'
    ln -sfn /sys/bus/vmbus "$controller/subsystem"
    ln -sfn /sys/bus/scsi "$unit/subsystem"
    ln -sfn /sys/class/block "$disk/subsystem"
    SYSTEMD_DEVICE_VERIFY_SYSFS=0 udevadm test "$disk" 2>/dev/null |
        { grep -o '/dev/disk/azure/[^/ ]*' || echo none; } | sort -u
}
