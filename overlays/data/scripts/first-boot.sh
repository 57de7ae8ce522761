#!/bin/sh
# Usage: first-boot.sh APPARMOR_FEATURES
# Does once, in the bake, what each node would otherwise do at its first boot.
set -eu

# AppArmor keeps a compiled policy for each set of features that a kernel has reported, and the
# argument is the set of Linux 6.12. A kernel that reports another compiles its own at boot. So it
# does with a profile that fails here, and logs the reason.
if command -v apparmor_parser >/dev/null && ls /boot/vmlinuz-6.12.* >/dev/null 2>&1; then
    printf %s "$1" >/run/kbake/apparmor-features
    apparmor_parser --quiet --skip-kernel-load --skip-read-cache --write-cache \
        --kernel-features /run/kbake/apparmor-features /etc/apparmor.d >/dev/null 2>&1 || true
fi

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
