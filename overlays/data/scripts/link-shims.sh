#!/bin/sh
# Puts the shim in front of each of its programs that is installed. The others must stay missing,
# because packages' scripts test for them.
set -eu

PATH=/usr/sbin:/usr/bin:/sbin:/bin
mkdir -p /run/kbake/bin
for name in depmod modprobe systemctl uname; do
    if command -v $name >/dev/null; then
        ln -sf /run/kbake/shim /run/kbake/bin/$name
    fi
done
