#!/bin/sh
# Undoes hold-back.sh, and makes an initramfs for each kernel.
set -eu

rm /usr/sbin/update-initramfs
dpkg-divert --quiet --local --rename --remove /usr/sbin/update-initramfs

for kernel in /boot/vmlinuz-*; do
    if [ -e "$kernel" ]; then
        update-initramfs -c -k "${kernel#/boot/vmlinuz-}"
    fi
done
