#!/bin/sh
# Undoes hold-back.sh, and does side by side what it put off.
set -eu

for program in /usr/sbin/update-initramfs /usr/bin/py3compile; do
    rm $program
    dpkg-divert --quiet --local --rename --remove $program
done

# One call after another, as the bytes of compiled Python depend on which call writes them.
if [ -e /usr/bin/py3compile ]; then sh -e /run/kbake/py3compile; fi &
python=$!

# Before the initramfs, into which a hook may copy them.
if [ -e /run/kbake/bin/update-ca-certificates ]; then
    rm /run/kbake/bin/update-ca-certificates
    [ ! -e /usr/sbin/update-ca-certificates ] || update-ca-certificates
fi

# Before 2016, mkinitramfs packed its files unsorted and with the time of the bake. It sets its own
# PATH, so the cpio that makes the archive reproducible has to take the real one's place.
if [ -e /usr/sbin/mkinitramfs ] && ! grep -q SOURCE_DATE_EPOCH /usr/sbin/mkinitramfs; then
    mv /bin/cpio /run/kbake/cpio.real
    ln -s /run/kbake/reproducible-cpio /bin/cpio
    export GZIP=--no-name
fi

for kernel in /boot/vmlinuz-*; do
    if [ -e "$kernel" ]; then
        version=${kernel#/boot/vmlinuz-}
        # That of an earlier layer lacks what this one's packages add.
        rm -f "/boot/initrd.img-$version" "/var/lib/initramfs-tools/$version"
        update-initramfs -c -k "$version"
    fi
done
[ ! -e /run/kbake/cpio.real ] || mv /run/kbake/cpio.real /bin/cpio
wait $python
rm /run/kbake/py3compile /run/kbake/bin/uname /run/kbake/reproducible-cpio
