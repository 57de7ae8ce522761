#!/bin/sh
# Postpones the slow jobs that maintainer scripts start, because dpkg runs them one at a time.
# catch-up.sh runs them later, in parallel.
set -eu

# The shim postpones depmod while this file exists.
touch /run/kbake/holding-back

# Disable update-initramfs, which several packages would each run.
dpkg-divert --quiet --local --rename --add /usr/sbin/update-initramfs
ln -s /bin/true /usr/sbin/update-initramfs

# ca-certificates would build its bundle twice: when it is configured, and again for its own
# trigger. Skip both. A call from any other package goes through, as that package is about to read
# the bundle.
if [ ! -e /usr/sbin/update-ca-certificates ]; then
    cat >/run/kbake/bin/update-ca-certificates <<'END'
#!/bin/sh
real=/usr/sbin/update-ca-certificates
if [ "$DPKG_MAINTSCRIPT_PACKAGE" != ca-certificates ] && [ -e $real ]; then exec $real "$@"; fi
END
    chmod 755 /run/kbake/bin/update-ca-certificates
fi

# Each Python package calls py3compile. Record the calls as a shell script, for catch-up.sh to run.
dpkg-divert --quiet --local --rename --add /usr/bin/py3compile
# Most calls only name a package, and those are listed apart, so that one call can do them all.
cat >/usr/bin/py3compile <<'END'
#!/bin/sh
if [ $# = 2 ] && [ "$1" = -p ]; then
    echo "$2" >>/run/kbake/python-packages
    exit
fi
line=py3compile
for word; do
    line="$line '$(printf %s "$word" | sed "s/'/'\\\\''/g")'"
done
printf '%s\n' "$line" >>/run/kbake/py3compile
END
chmod 755 /usr/bin/py3compile
touch /run/kbake/py3compile /run/kbake/python-packages
