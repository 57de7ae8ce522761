#!/bin/bash
# Usage: enter.sh TREE. Runs the file `script` of the current folder in TREE, an image's files, which
# it leaves unchanged. The caller provides new namespaces, so there is no network but loopback.
set -eu

tree=$1
for folder in dev run sys tmp var/lib/cloud var/log usr/local/bin; do
    mount --mkdir -t tmpfs none "$tree/$folder"
done
mount -t proc none "$tree/proc"
for device in null urandom; do
    touch "$tree/dev/$device"
    mount --bind /dev/$device "$tree/dev/$device"
done
cp --recursive --preserve=mode "$tree/etc" etc
# The namespace has only root, so each account and group becomes root.
sed -i -E 's/:[0-9]+/:0/g' etc/passwd etc/group
mount --bind etc "$tree/etc"
mkdir "$tree/run/form" "$tree/run/rehearsal"
if [ -e moto-socket ]; then
    touch "$tree/run/moto"
    mount --bind "$(<moto-socket)" "$tree/run/moto"
fi
mount --bind . "$tree/run/form"
mount --bind "${0%/*}" "$tree/run/rehearsal"

exec env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin PYTHONDONTWRITEBYTECODE=1 \
    AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy AWS_EC2_METADATA_DISABLED=true \
    "$(command -v chroot)" "$tree" bash -euo pipefail -c 'cd /run/form; . /run/rehearsal/steps.bash; . ./script'
