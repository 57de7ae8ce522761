#!/bin/sh
# Removes what would make every node the same machine, and what would make two bakes differ.
set -eu

if grep -qs '^# kbake:' /usr/sbin/policy-rc.d; then
    rm /usr/sbin/policy-rc.d
fi

# Identity. An empty machine-id is filled at boot; a missing one would start systemd's first-boot wizard.
rm -f /etc/machine-id /etc/ssh/ssh_host_* /etc/hostid /etc/nvme/hostid /etc/nvme/hostnqn
install -m 444 /dev/null /etc/machine-id
if [ -d /var/lib/dbus ]; then
    ln -sf /etc/machine-id /var/lib/dbus/machine-id
fi
if [ -e /etc/iscsi/initiatorname.iscsi ]; then
    echo GenerateName=yes >/etc/iscsi/initiatorname.iscsi
fi
rm -rf /var/lib/cloud/data /var/lib/cloud/instance /var/lib/cloud/instances /var/lib/cloud/sem
rm -f /var/lib/dhcp/*.leases /var/lib/dhcpcd/* /etc/docker/key.json
rm -f /var/lib/systemd/random-seed /var/lib/systemd/credential.secret /var/lib/urandom/random-seed

# kubelet starts no pod without this file, and dhclient writes it only if it is offered a name server.
[ -L /etc/resolv.conf ] || touch /etc/resolv.conf

# Residue.
find /var/log -type f \( -name btmp -o -name faillog -o -name lastlog -o -name wtmp \) -exec truncate -s 0 {} + \
    -o -type f -delete
find /var/tmp -mindepth 1 -delete
rm -f /etc/passwd- /etc/group- /etc/shadow- /etc/gshadow- /etc/subuid- /etc/subgid- /etc/.pwd.lock
rm -f /var/cache/debconf/*-old /var/lib/dpkg/*-old /var/cache/ldconfig/aux-cache
rm -f /var/lib/ucf/hashfile.* /var/lib/ucf/registry.* /root/.bash_history

# An old passwd dates each account by the clock.
sed -i -E "s/^([^:]*:[^:]*):[1-9][0-9]*:/\1:$((SOURCE_DATE_EPOCH / 86400)):/" /etc/shadow
