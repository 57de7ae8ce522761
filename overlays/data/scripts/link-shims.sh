#!/bin/sh
# Usage: link-shims.sh [PACKAGE...]
# Puts the shim in front of each of its programs that is installed, or that one of the packages is
# about to install. The others must stay missing, because packages' scripts test for them.
set -eu

PATH=/usr/sbin:/usr/bin:/sbin:/bin
mkdir -p /run/kbake/bin
for pair in depmod:kmod modprobe:kmod systemctl:systemd uname:coreutils; do
    program=${pair%:*} package=${pair#*:} is_coming=false
    case " $* " in *" $package "*) is_coming=true ;; esac
    if [ ! -e "/run/kbake/bin/$program" ] && { $is_coming || command -v "$program" >/dev/null; }; then
        ln -s /run/kbake/shim "/run/kbake/bin/$program"
    fi
done
