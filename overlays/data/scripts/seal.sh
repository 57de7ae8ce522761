#!/bin/sh
# Removes what would make every node the same machine, and what would make two bakes differ.
set -eu

# kbake lists the paths of the user's overlays, and the files that the user's scripts wrote.
overlay_paths=/run/kbake/overlay-paths
script_files=/run/kbake/script-files

# Filters paths that end in NUL.
not_from_overlay() {
    grep -azvxFf $overlay_paths || true
}

remove() {
    printf '%s\0' "$@" | not_from_overlay | xargs -0r rm -rf
}

# Lists those of the paths that a user's script wrote, so that kbake can warn of their removal.
report() {
    printf '%s\0' "$@" | not_from_overlay | tr '\0' '\n' | grep -axFf $script_files >>/run/kbake/removed-files || true
}

remove_and_report() {
    report "$@"
    remove "$@"
}

if grep -qs '^# kbake:' /usr/sbin/policy-rc.d; then
    rm /usr/sbin/policy-rc.d
fi

# The machine's identity. An empty machine-id is filled at boot; a missing one would start systemd's first-boot wizard.
[ ! -s /etc/machine-id ] || report /etc/machine-id
rm -f /etc/machine-id
install -m 444 /dev/null /etc/machine-id
if [ -d /var/lib/dbus ]; then
    ln -sf /etc/machine-id /var/lib/dbus/machine-id
fi
iscsi_name=/etc/iscsi/initiatorname.iscsi
if [ -e $iscsi_name ] && ! grep -qxF $iscsi_name $overlay_paths; then
    report $iscsi_name
    echo GenerateName=yes >$iscsi_name
fi
remove_and_report /etc/ssh/ssh_host*_key /etc/ssh/ssh_host*_key.pub /etc/hostid /etc/nvme/hostid /etc/nvme/hostnqn
remove_and_report /var/lib/dhcp/*.leases /var/lib/dhcpcd/* /etc/docker/key.json
remove_and_report /var/lib/systemd/random-seed /var/lib/systemd/credential.secret /var/lib/urandom/random-seed
remove /var/lib/cloud/data /var/lib/cloud/instance /var/lib/cloud/instances /var/lib/cloud/sem

# kubelet starts no pod without this file, and dhclient writes it only if it is offered a name server.
[ -L /etc/resolv.conf ] || touch /etc/resolv.conf

# Logs. Login records and the logs that a user's script made are only emptied, as programs may need them to exist.
printf '/var/log/%s\n' btmp faillog lastlog wtmp | cat - $script_files >/run/kbake/kept-logs
find /var/log -type f -print0 | not_from_overlay | grep -azvxFf /run/kbake/kept-logs | xargs -0r rm
find /var/log -type f -print0 | not_from_overlay | xargs -0r truncate -s 0

# Temporary files and backups.
find /var/tmp -mindepth 1 -print0 | not_from_overlay | xargs -0r rm -rf
remove /etc/passwd- /etc/group- /etc/shadow- /etc/gshadow- /etc/subuid- /etc/subgid- /etc/.pwd.lock
remove /var/cache/debconf/*-old /var/lib/dpkg/*-old /var/cache/ldconfig/aux-cache
remove /var/lib/ucf/hashfile.* /var/lib/ucf/registry.* /root/.bash_history

# Old versions of passwd record today's date for each account. Set it to the image's date.
sed -i -E "s/^([^:]*:[^:]*):[1-9][0-9]*:/\1:$((SOURCE_DATE_EPOCH / 86400)):/" /etc/shadow
