#!/bin/sh
# Builds each DKMS module that the image's kernel still lacks, and checks that it can be loaded.
set -eu

kernel=$(uname -r)
has_modules=
for source in /var/lib/dkms/*/*/source; do
    [ -e "$source" ] || continue
    has_modules=yes
    version=$(basename "${source%/*}")
    name=$(basename "${source%/*/*}")
    # A package's script skips the build without failing, for example if it finds no AUTOINSTALL.
    if ! dkms status -m "$name" -k "$kernel" | grep -q ': installed'; then
        dkms install -m "$name" -v "$version" -k "$kernel"
    fi
done
[ -n "$has_modules" ] || exit 0

# These logs have the date and the order in which the compilers happened to finish.
find /var/lib/dkms -name make.log -delete

# depmod only warns of a missing symbol. The distro's own modules are in the folder `kernel`.
warnings=$(depmod --dry-run --errsyms --symvers "/lib/modules/$kernel/build/Module.symvers" "$kernel" 2>&1 >/dev/null)
! printf '%s\n' "$warnings" | grep -v "/$kernel/kernel/" | grep -E 'unknown symbol|disagrees about'
