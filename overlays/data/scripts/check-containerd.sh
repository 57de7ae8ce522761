#!/bin/sh
# Has containerd load its settings, in a root where it can change nothing of the image.
# It leaves the settings as it understood them in /run/dump.toml, and prints what it refuses.
set -eu

containerd config dump >/run/dump.toml

# Only a start checks the CRI plugin's settings. containerd would go on without that plugin.
containerd --log-level=info >/run/log 2>&1 &
tries=0
while kill -0 $! 2>/dev/null && [ $((tries += 1)) -lt 300 ] && ! grep -qs 'successfully booted' /run/log; do
    sleep 0.1
done
kill $! 2>/dev/null || true
# Its other complaints are about this root, which has no mounts, cgroups or network.
! grep -m 1 -E 'invalid (plugin|cri image) config|failed to (load|unmarshal) TOML' /run/log
