#!/bin/sh
# Restores the programs that hold-back.sh disabled, and runs the postponed jobs in parallel.
set -eu

rm /run/kbake/holding-back
for program in /usr/sbin/update-initramfs /usr/bin/py3compile; do
    rm $program
    dpkg-divert --quiet --local --rename --remove $program
done

# Python's modules are compiled in a fixed order, as a compiled file's bytes depend on which call
# writes it.
compile_python() {
    xargs -r dpkg-query --listfiles </run/kbake/python-packages |
        grep -E '^/usr/lib/python3[.0-9]*/(dist|site)-packages/.*\.py$' |
        xargs -r -d '\n' py3compile
    sh -e /run/kbake/py3compile
}

# The shim has skipped a new kernel's own call of depmod.
index_modules() {
    for kernel in /boot/vmlinuz-*; do
        version=${kernel#/boot/vmlinuz-}
        if [ -d "/lib/modules/$version" ] && [ ! -e "/lib/modules/$version/modules.dep" ]; then
            depmod "$version"
        fi
    done
}

index_modules &
modules=$!

# Build the certificate bundle before the initramfs, because an initramfs hook may copy it.
if [ -e /run/kbake/bin/update-ca-certificates ]; then
    rm /run/kbake/bin/update-ca-certificates
    [ ! -e /usr/sbin/update-ca-certificates ] || update-ca-certificates
fi

# Before 2016, mkinitramfs packed its files unsorted and with the time of the bake. It sets its own
# PATH, so the cpio that makes the archive reproducible has to take the real one's place.
if [ -e /usr/sbin/mkinitramfs ] && ! grep -q SOURCE_DATE_EPOCH /usr/sbin/mkinitramfs; then
    mv /bin/cpio /run/kbake/cpio.real
    ln -s /run/kbake/reproducible-cpio /bin/cpio
    export GZIP=--no-name
fi

wait $modules
if [ -e /usr/bin/py3compile ]; then compile_python; fi &
python=$!
for kernel in /boot/vmlinuz-*; do
    if [ -e "$kernel" ]; then
        version=${kernel#/boot/vmlinuz-}
        # Remove the initramfs of an earlier layer, which lacks what this layer's packages add.
        rm -f "/boot/initrd.img-$version" "/var/lib/initramfs-tools/$version"
        update-initramfs -c -k "$version"
    fi
done
[ ! -e /run/kbake/cpio.real ] || mv /run/kbake/cpio.real /bin/cpio
wait $python
cd /run/kbake
rm py3compile python-packages reproducible-cpio bin/deb-systemd-helper bin/dpkg-split
