#!/bin/sh
# Installs GRUB and writes grub.cfg. grub-install and update-grub cannot be used, as both need a
# block device.
set -eu

root_uuid=$1 efi_serial=$2 root_partition=$3 platform=$4-efi loader=$5 signing=$6
out=/run/kbake
efi=$out/efi/EFI
mkdir -p $efi/BOOT /boot/grub /boot/efi

kernel=$(find /boot -maxdepth 1 -name 'vmlinuz-*' | sed 's|^/boot/vmlinuz-||' | sort -V | tail -n 1)
if [ ! -e "/boot/initrd.img-$kernel" ]; then
    echo "the image has no kernel with an initramfs; add a linux-image package to its recipe"
    exit 1
fi
printf %s "$kernel" >$out/kernel

# Hard links are safe, because grub-install deletes the old modules before it copies new ones.
link_modules() {
    mkdir -p "/boot/grub/$1"
    find "/usr/lib/grub/$1" -maxdepth 1 \( -name '*.mod' -o -name '*.lst' -o -name boot.img \) \
        -exec cp -lft "/boot/grub/$1" {} +
}

# With Secure Boot, the firmware starts the distro's shim, and the shim starts the GRUB beside it.
# That GRUB looks for its configuration in the distro's own folder.
copy_signed() {
    suffix=$(echo "${loader#BOOT}" | tr '[:upper:]' '[:lower:]')
    # shellcheck source=/dev/null
    distro=$(. /etc/os-release && echo "$ID")
    cp "/usr/lib/shim/shim$suffix.signed" "$efi/BOOT/$loader"
    cp "/usr/lib/grub/$platform-signed/grub$suffix.signed" "$efi/BOOT/grub$suffix"
    # After `mokutil --import`, the shim does not boot without MokManager, which enrols the key.
    for manager in "/usr/lib/shim/mm$suffix" "/usr/lib/shim/mm$suffix.signed"; do
        [ ! -e "$manager" ] || cp "$manager" "$efi/BOOT/mm$suffix"
    done
    mkdir -p "$efi/$distro"
    cat >"$efi/$distro/grub.cfg" <<END
search.fs_uuid $root_uuid root
set prefix=(\$root)/boot/grub
configfile \$prefix/grub.cfg
END
}

# The grub-mkimage of 2015 puts the current time into the header of the EFI program $1. This writes
# the fixed date that later versions use, 2015-01-01, so that two bakes give the same bytes.
fix_date() {
    header=$(od -An -tu4 -j60 -N4 "$1")
    printf '\000\216\244\124' | dd of="$1" bs=1 seek=$((header + 8)) conv=notrunc status=none
}

# With no disk named, GRUB takes the one that it was started from.
prefix="(,gpt$root_partition)/boot/grub"
if [ "$platform" = x86_64-efi ]; then
    link_modules i386-pc
    grub-mkimage -O i386-pc -p "$prefix" -o $out/core.img biosdisk part_gpt ext2
fi
link_modules "$platform"
if [ "$signing" = signed ]; then
    copy_signed
else
    grub-mkimage -O "$platform" -p "$prefix" -o "$efi/BOOT/$loader" part_gpt ext2
    fix_date "$efi/BOOT/$loader"
fi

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
