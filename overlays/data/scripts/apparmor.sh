#!/bin/sh
# Turns off the profiles of the apparmor package that forbid nothing and whose program is absent.
# AppArmor 4 has a hundred of them, for desktop programs, and a node would compile each at its first boot.
set -eu

folder=/etc/apparmor.d
# The first line of a profile that is attached to a program, and that only names it or only logs.
harmless='/.* flags=\(.*(unconfined|complain)'

for file in $(dpkg-query --listfiles apparmor 2>/dev/null | grep -x "$folder/[^/]*"); do
    name=${file##*/}
    [ -f "$file" ] || continue
    profiles=$(grep -E '^(profile |/)' "$file") || continue
    if echo "$profiles" | grep -qvE "$harmless" || command -v "$name" >/dev/null; then
        continue
    fi
    mkdir -p $folder/disable
    ln -sf "$file" "$folder/disable/$name"
done
