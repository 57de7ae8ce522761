#!/bin/sh
# Several packages each rebuild the initramfs. It is made once, by initramfs.sh.
set -eu

dpkg-divert --quiet --local --rename --add /usr/sbin/update-initramfs
ln -s /bin/true /usr/sbin/update-initramfs
