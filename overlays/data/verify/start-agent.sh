#!/bin/sh
# Starts agent.py on its virtio port, which can be opened only once.
# It gets a unit of its own, as cloud-init cannot finish until this returns.
exec systemd-run --unit=kbake-agent sh -c 'exec python3 -I /var/lib/kbake-verify/agent.py <>/dev/virtio-ports/kbake >&0'
