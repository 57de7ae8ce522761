#!/bin/sh
# Fails, and prints the line to blame, if a later sysctl file turns off the IP forwarding that kbake turns on.
set -eu

setting='^[[:space:]]*-?net[./]ipv4[./](ip_forward|conf[./]all[./]forwarding)[[:space:]]*='
grep -qsE "${setting}[[:space:]]*1" /etc/sysctl.d/60-kubernetes.conf || exit 0

# systemd reads the files in the order of their names. Of two with one name, it takes the first below.
last=$(
    for file in /etc/sysctl.d/*.conf /usr/local/lib/sysctl.d/*.conf /usr/lib/sysctl.d/*.conf /lib/sysctl.d/*.conf; do
        printf '%s\t%s\n' "${file##*/}" "$file"
    done | sort --stable --unique --field-separator="$(printf '\t')" --key=1,1 | cut -f 2 |
        xargs -d '\n' grep -sHnE "$setting" | tail -n 1
)
! printf '%s\n' "$last" | grep -E '=[[:space:]]*0'
