#!/bin/sh
# The part of hardening that changes the packages' own files. The overlay `harden` has the rest.
set -eu

# In the file $1, replaces the line that sets $2 with the text $3, or appends that text.
set_line() {
    sed -i -E "/^#? ?$2([[:space:]]|=)/d" "$1"
    printf '%s\n' "$3" >>"$1"
}

# Passwords, for an account that is ever given one.
set_line /etc/login.defs PASS_MAX_DAYS 'PASS_MAX_DAYS 365'
set_line /etc/default/useradd INACTIVE INACTIVE=45
set_line /etc/security/faillock.conf deny 'deny = 4'
set_line /etc/security/faillock.conf unlock_time 'unlock_time = 900'
sed -i 's/ nullok//' /usr/share/pam-configs/unix
pam-auth-update --package --enable kbake-faillock kbake-faillock-check kbake-faillock-reset kbake-pwhistory

# su is limited to a group with no members, so sudo is the only way to another account.
groupadd --system --force sugroup
sed -i '/pam_rootok/a auth required pam_wheel.so use_uid group=sugroup' /etc/pam.d/su

# Users' new files are not readable by others. Services keep systemd's umask.
set_line /etc/login.defs UMASK 'UMASK 027'
set_line /etc/login.defs HOME_MODE 'HOME_MODE 0750'
for file in /etc/profile /etc/bash.bashrc /root/.bashrc /root/.profile; do
    echo 'umask 027' >>$file
done
find /root /etc/skel -maxdepth 1 -type f -name '.*' -exec chmod g-wx,o= {} +

# Debian lets a user raise the limit on core dumps.
rm -f /etc/security/limits.d/10-coredump-debian.conf

# Create grub.cfg as private. boot-loader.sh writes its content later, and keeps this mode.
mkdir -p /boot/grub
touch /boot/grub/grub.cfg
chmod 600 /boot/grub/grub.cfg /etc/crontab
chmod 700 /etc/cron.*/

# A node may upload its journal, but does not receive those of other machines.
systemctl mask systemd-journal-remote.socket
