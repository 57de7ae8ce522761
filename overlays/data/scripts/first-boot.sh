#!/bin/sh
# Does once, in the bake, what systemd and cloud-init would otherwise do at each node's first boot.
set -eu

# cloud-init runs update-locale unless a locale is set.
[ ! -e /etc/default/locale ] || grep -q ^LANG= /etc/default/locale || echo LANG=C.UTF-8 >>/etc/default/locale

# systemd runs these if /usr is newer than the two files that mark them as done.
[ -e /lib/systemd/system/systemd-update-done.service ] && command -v systemd-sysusers >/dev/null || exit 0
ldconfig -X
systemd-sysusers
journalctl --update-catalog
if [ -n "$(ls -A /etc/udev/hwdb.d 2>/dev/null)" ] || [ -e /etc/udev/hwdb.bin ]; then
    systemd-hwdb update
fi
touch /etc/.updated /var/.updated
