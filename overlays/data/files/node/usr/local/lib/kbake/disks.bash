# shellcheck shell=bash
# What scratch-disks and persistent-disk both need to know about a disk.

# Whether the setting named $1 is on. $2 is its default, `yes` or `no`.
is_on() {
    local value=${!1:-$2}
    case ${value,,} in
    yes | true | on | 1) return 0 ;;
    no | false | off | 0) return 1 ;;
    *) echo "$1 is $value, which counts as no; write yes or no" >&2 && return 1 ;;
    esac
}

# The device of the disk whose id or path is $1. Fails if it is not there.
device_of() {
    local path=$1
    [[ $path == /* ]] || path=/dev/disk/by-id/$path
    [ -b "$path" ] && readlink -f "$path"
}

# Waits up to $2 seconds for the disk $1.
await_device() {
    local second
    for ((second = 0; second < $2; second++)); do
        device_of "$1" && return
        sleep 1
    done
    device_of "$1"
}

# Prints what is on the device $1: a type as blkid names it, or `nothing`. A device that cannot be
# read, or has several signatures, does not count as `nothing`.
content_of() {
    local found status=0
    # blkid gives the same status for a blank device and for one that it cannot read.
    if ! head -c 512 "$1" >/dev/null; then
        echo "unreadable data"
        return
    fi
    found=$(blkid -p -o export "$1") || status=$?
    case $status:$found in
    0:*PTTYPE=*) echo "a partition table" ;;
    0:*) sed -n 's/^TYPE=//p' <<<"$found" | grep . || echo nothing ;;
    2:*) echo nothing ;;
    *) echo "more than one signature" ;;
    esac
}

# Whether the device $1 or a part of it is mounted, swap, or under a volume or an array.
in_use() {
    lsblk -nro MOUNTPOINT "$1" | grep -q . || compgen -G "/sys/class/block/${1##*/}/holders/*" >/dev/null
}

# Checks and repairs the ext file system on $1, and prints `sound`, `broken` or `unchecked`.
check_ext() {
    local output status=0
    output=$(LC_ALL=C e2fsck -p "$1" 2>&1) || status=$?
    echo "$output" >&2
    if ((status < 4)); then
        echo sound
    # If e2fsck was killed, or is too old for the file system, its failure says nothing about
    # damage.
    elif ((status >= 16)) || [[ $output == *"unsupported feature"* ]]; then
        echo unchecked
    else
        echo broken
    fi
}

# Makes an ext4 file system on the device $1, with the label $2 if one is given.
format() {
    echo "formatting $1"
    # Skip the discard, which takes many minutes on a large instance store. The cloud has already
    # trimmed it.
    mkfs.ext4 -q -F -m 0 -E nodiscard -L "${2:-}" "$1"
}
