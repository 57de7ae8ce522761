#!/bin/sh
# Undoes hold-back.sh, and does side by side what it put off.
set -eu

for program in /usr/sbin/update-initramfs /usr/bin/py3compile /usr/sbin/update-ca-certificates; do
    rm $program
    dpkg-divert --quiet --local --rename --remove $program
done

# One call after another, as the bytes of compiled Python depend on which call writes them.
sh -e /run/kbake/put-off &
calls=$!

for kernel in /boot/vmlinuz-*; do
    if [ -e "$kernel" ]; then
        version=${kernel#/boot/vmlinuz-}
        # That of an earlier layer lacks what this one's packages add.
        rm -f "/boot/initrd.img-$version" "/var/lib/initramfs-tools/$version"
        update-initramfs -c -k "$version"
    fi
done
wait $calls
rm /run/kbake/put-off /run/kbake/bin/uname
