#!/bin/sh
# Does what grub-install and update-grub would, which both insist on a block device.
set -eu

root_uuid=$1 efi_serial=$2 root_partition=$3 machine=$4
out=/run/kbake
mkdir -p $out /boot/grub /boot/efi

kernel=$(find /boot -maxdepth 1 -name 'vmlinuz-*' | sed 's|^/boot/vmlinuz-||' | sort -V | tail -n 1)
if [ ! -e "/boot/initrd.img-$kernel" ]; then
    echo "the image has no kernel with an initramfs; add a linux-image package to its recipe"
    exit 1
fi
printf %s "$kernel" >$out/kernel

for platform in i386-pc "$machine-efi"; do
    mkdir -p "/boot/grub/$platform"
    find "/usr/lib/grub/$platform" -maxdepth 1 \( -name '*.mod' -o -name '*.lst' -o -name boot.img \) \
        -exec cp -t "/boot/grub/$platform" {} +
done
# With no disk named, GRUB takes the one that it was started from.
prefix="(,gpt$root_partition)/boot/grub"
grub-mkimage -O i386-pc -p "$prefix" -o $out/core.img biosdisk part_gpt ext2
grub-mkimage -O "$machine-efi" -p "$prefix" -o $out/grub.efi part_gpt ext2

# The same settings that update-grub reads when the node gets a new kernel.
arguments=$(
    set +u
    for file in /etc/default/grub /etc/default/grub.d/*.cfg; do
        # shellcheck source=/dev/null
        if [ -e "$file" ]; then . "$file"; fi
    done
    echo "$GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT"
)
cat >/boot/grub/grub.cfg <<END
set timeout=0
insmod all_video
menuentry 'Linux $kernel' {
    linux /boot/vmlinuz-$kernel root=UUID=$root_uuid ro $arguments
    initrd /boot/initrd.img-$kernel
}
END

# An overlay's own fstab follows these lines.
touch /etc/fstab
cat - /etc/fstab >$out/fstab <<END
UUID=$root_uuid / ext4 defaults,errors=remount-ro 0 1
UUID=$efi_serial /boot/efi vfat umask=0077,nofail 0 0
END
cat $out/fstab >/etc/fstab
