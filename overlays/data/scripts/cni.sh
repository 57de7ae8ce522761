#!/bin/sh
# Puts the distro's CNI plugins from the folder $1 where network add-ons look. These are hard links,
# because add-ons write over them from inside a container, where a symbolic link would lead nowhere.
set -eu

mkdir -p /opt/cni/bin
for plugin in "$1"/*; do
    # A plugin that is there already is from a package that the user asked for.
    [ -e "/opt/cni/bin/${plugin##*/}" ] || cp -lR "$plugin" /opt/cni/bin
done
