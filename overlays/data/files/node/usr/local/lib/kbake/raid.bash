# shellcheck shell=bash
# The RAID 0 that scratch-disks makes of the blank scratch disks, and what the node keeps on it.

raid_name=kbake-scratch
# Marks the file systems that scratch-disks has made, which it may format again if they are damaged.
scratch_label=kbake-scratch
# The array is not mounted below /mnt/disks, where a volume provisioner would hand it to a pod.
raid_folder=/mnt/scratch
# The device of the array, once it is running.
raid_device=

wants_raid() {
    is_on SCRATCH_RAID no
}

# Whether the device $1 is part of an array that this script made. mdadm may prefix the array's name
# with a host name.
is_member() {
    [ "$(content_of "$1")" = linux_raid_member ] &&
        blkid -p -o value -s LABEL "$1" | grep -Eqx "(.*:)?$raid_name"
}

# Prints the arrays that hold any of the devices $@. udev starts one as soon as it sees a member.
arrays_of() {
    local device holder
    for device; do
        for holder in "/sys/class/block/${device##*/}"/holders/md*; do
            [ ! -e "$holder" ] || echo "/dev/${holder##*/}"
        done
    done | sort -u
}

# Starts the array of the members $@. Fails if one is missing, or its file system is beyond repair.
assemble_raid() {
    (($#)) || return
    if mountpoint -q $raid_folder; then
        raid_device=$(findmnt -no SOURCE $raid_folder)
        return
    fi
    arrays_of "$@" | xargs -r mdadm --quiet --stop
    mdadm --assemble /dev/md/$raid_name "$@" || return
    # mdadm may return before udev has made the link in /dev/md, and the array would then look broken.
    raid_device=$(arrays_of "$@")
    [ "$(check_ext "$raid_device")" != broken ] && [ "$(content_of "$raid_device")" = ext4 ]
}

# Makes an empty array of the devices $@.
create_raid() {
    (($#)) || return
    command -v mdadm >/dev/null || { echo "SCRATCH_RAID needs the package mdadm" && return 1; }
    udevadm settle --timeout=30
    arrays_of "$@" | xargs -r mdadm --quiet --stop
    echo "making a RAID 0 of $*"
    # --force allows an array of one disk. --homehost=any keeps the array usable after the host's
    # name changes.
    mdadm --create /dev/md/$raid_name --run --force --level=0 --metadata=1.2 --homehost=any \
        --name=$raid_name --raid-devices=$# "$@" </dev/null || return
    raid_device=$(arrays_of "$@")
    format "$raid_device" $scratch_label
}

# Mounts the array's folder $1 on the folder $2.
bind_raid_folder() {
    mkdir -p "$2" || return
    [ -d "$raid_folder/$1" ] || mkdir -m "$(stat --format=%a "$2")" "$raid_folder/$1" || return
    mount --bind "$raid_folder/$1" "$2"
}

# Mounts the array, and moves the runtime's, the pods' and kubelet's folders onto it.
use_raid() {
    ! mountpoint -q $raid_folder || return 0
    mount_scratch "$raid_device" $raid_folder || return
    if [ -e /etc/docker ]; then
        bind_raid_folder docker /var/lib/docker || return
    fi
    bind_raid_folder containerd /var/lib/containerd &&
        bind_raid_folder pod-logs /var/log/pods &&
        "${0%/*}/kubelet-identity" restore $raid_folder/kubelet &&
        bind_raid_folder kubelet /var/lib/kubelet &&
        systemctl --no-block start kbake-kubelet-identity.path
}
