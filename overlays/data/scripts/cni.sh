#!/bin/sh
# Copies the distro's CNI plugins from the folder $1 to where network add-ons look.
# They are not linked, as add-ons write over them from inside a container.
set -eu

mkdir -p /opt/cni/bin
for plugin in "$1"/*; do
    # A plugin that is there already is from a package that the user asked for.
    [ -e "/opt/cni/bin/${plugin##*/}" ] || cp -pR "$plugin" /opt/cni/bin
done
