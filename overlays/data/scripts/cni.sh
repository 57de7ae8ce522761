#!/bin/sh
# Copies the distro's CNI plugins from the folder $1 to where network add-ons look.
# They are not linked, as add-ons write over them from inside a container.
set -eu

mkdir -p /opt/cni/bin
cp -pR "$1"/. /opt/cni/bin
