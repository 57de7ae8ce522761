#!/bin/sh
# Turns off the profiles of the apparmor package that forbid nothing and whose program is absent.
# AppArmor 4 has a hundred of them, for desktop programs, and a node would compile each at its first boot.
set -eu

folder=/etc/apparmor.d

# A harmless profile is attached to a program, and only names it or only logs.
harmless=$(
    dpkg-query --listfiles apparmor 2>/dev/null | grep -x "$folder/[^/]*" |
        xargs -r grep -sHE '^(profile |/)' |
        awk -F: '
            { profiled[$1] = 1 }
            !/:.*\/.* flags=\(.*(unconfined|complain)/ { strict[$1] = 1 }
            END { for (file in profiled) if (!(file in strict)) print file }'
)

set --
for file in $harmless; do
    command -v "${file##*/}" >/dev/null || set -- "$@" "$file"
done
if [ $# -gt 0 ]; then
    mkdir -p $folder/disable
    ln -sf -t $folder/disable "$@"
fi
