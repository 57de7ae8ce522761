#!/bin/sh
# Puts off slow jobs that packages start while dpkg has only one core. catch-up.sh does them.
set -eu

# Several packages each rebuild the initramfs.
dpkg-divert --quiet --local --rename --add /usr/sbin/update-initramfs
ln -s /bin/true /usr/sbin/update-initramfs

# ca-certificates does all its work twice: when it is configured, and again for its own trigger.
# Any other package that asks for the bundle is about to read it.
if [ ! -e /usr/sbin/update-ca-certificates ]; then
    cat >/run/kbake/bin/update-ca-certificates <<'END'
#!/bin/sh
real=/usr/sbin/update-ca-certificates
if [ "$DPKG_MAINTSCRIPT_PACKAGE" != ca-certificates ] && [ -e $real ]; then exec $real "$@"; fi
END
    chmod 755 /run/kbake/bin/update-ca-certificates
fi

# Each Python package compiles its modules. The calls are written down, as words for sh.
dpkg-divert --quiet --local --rename --add /usr/bin/py3compile
cat >/usr/bin/py3compile <<'END'
#!/bin/sh
line=py3compile
for word; do
    line="$line '$(printf %s "$word" | sed "s/'/'\\\\''/g")'"
done
printf '%s\n' "$line" >>/run/kbake/py3compile
END
chmod 755 /usr/bin/py3compile
touch /run/kbake/py3compile
