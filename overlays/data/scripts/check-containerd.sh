#!/bin/sh
# Makes containerd load its configuration, in a separate root where it cannot change the image. The
# script saves the parsed configuration in /run/dump.toml, and prints what containerd refuses.
set -eu

containerd config dump >/run/dump.toml

# containerd checks the CRI plugin's settings only when it starts, and then keeps running without
# the plugin.
containerd --log-level=info >/run/log 2>&1 &
tries=0
while kill -0 $! 2>/dev/null && [ $((tries += 1)) -lt 300 ] && ! grep -qs 'successfully booted' /run/log; do
    sleep 0.1
done
kill $! 2>/dev/null || true
# Ignore containerd's other errors, which come from this root's lack of mounts, cgroups and a
# network.
! grep -m 1 -E 'invalid (plugin|cri image) config|failed to (load|unmarshal) TOML' /run/log
