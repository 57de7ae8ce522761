#!/bin/sh
# Signs the kernel modules that the distro does not ship with the user's key, if there is one.
# $1 is `required` if the node will refuse a module that has no signature.
set -eu

signatures=$1
key=/run/kbake/module.key
certificate=/run/kbake/module.crt
work=/run/kbake/module

# A signed module ends with its signature, 12 bytes that end with the signature's length, and this line.
export MARKER='~Module signature appended~'

unsign() {
    perl -0777 -pe '
        my $end = "$ENV{MARKER}\n";
        if (substr($_, -length $end) eq $end) {
            my $length = unpack "N", substr($_, -4 - length $end, 4);
            substr($_, -$length - 12 - length $end) = "";
        }'
}

# This does what the kernel's sign-file does, which only an image with the headers would have.
append_signature() {
    openssl cms -sign -binary -noattr -nocerts -md sha256 -outform DER \
        -signer $certificate -inkey $key -in "$1" -out $work.signature
    perl -0777 -ne 'print $_, pack("x2 C x5 N", 2, length), "$ENV{MARKER}\n"' $work.signature >>"$1"
}

# Replaces the signature of the module $1 with the user's, or with none.
rewrite() {
    # One thread gives the same bytes on any machine. The kernel's xz needs the other two options.
    case $1 in
    *.xz) tool=xz options='--threads=1 --check=crc32 --lzma2=dict=1MiB' ;;
    *.zst) tool=zstd options='--single-thread' ;;
    *.gz) tool=gzip options='--no-name' ;;
    *) tool= ;;
    esac
    if [ -n "$tool" ]; then $tool -dc <"$1" >$work.old; else cp "$1" $work.old; fi
    unsign <$work.old >$work.new
    if [ -e $key ]; then
        append_signature $work.new
    elif [ "$signatures" = required ]; then
        echo "$1 has no signature that a node with Secure Boot could trust"
        exit 1
    fi
    # shellcheck disable=SC2086
    if [ -n "$tool" ]; then $tool -c $options <$work.new >"$1"; else cat $work.new >"$1"; fi
}

modules_in() {
    find "$@" -type f \( -name '*.ko' -o -name '*.ko.gz' -o -name '*.ko.xz' -o -name '*.ko.zst' \) 2>/dev/null || true
}

# DKMS has signed its modules with a key that it generated, which no node trusts and no other bake
# has. It keeps each as /var/lib/dkms/NAME/VERSION/KERNEL/ARCHITECTURE/module/FILE, and installs a copy.
: >$work.changed
modules_in /var/lib/dkms -path '/var/lib/dkms/*/*/*/*/module/*' | while read -r built; do
    kernel=$(basename "${built%/*/module/*}")
    copies=$(find "/lib/modules/$kernel/" -type f -name "${built##*/}" -exec cmp -s "$built" {} \; -print)
    rewrite "$built"
    for copy in $copies; do
        cp "$built" "$copy"
        echo "$copy" >>$work.changed
    done
done

# A package or a script can also bring a module that is built already. Whoever has signed that, the
# node trusts only the distro's signature, which the unchanged files of the kernel's packages have.
if [ -e $key ] || [ "$signatures" = required ]; then
    cat /var/lib/dpkg/info/linux-image-*.md5sums /var/lib/dpkg/info/linux-modules-*.md5sums 2>/dev/null |
        md5sum --check 2>/dev/null | sed -n 's|^\(usr/\)\?\(.*\): OK$|/\2|p' >$work.distros
    modules_in /lib/modules/ | { grep -vxF -f $work.distros -f $work.changed || true; } >$work.others
    while read -r module; do
        rewrite "$module"
        echo "$module" >>$work.changed
    done <$work.others
fi
rm -f $key

# The initramfs may hold these modules as they were, or lack one that was built after it.
[ -s $work.changed ] || exit 0
for initramfs in /boot/initrd.img-*; do
    update-initramfs -u -k "${initramfs#/boot/initrd.img-}"
done
