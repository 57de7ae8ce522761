#!/bin/sh
# Puts off slow jobs that packages start while dpkg has only one core. catch-up.sh does them.
set -eu

# Several packages each rebuild the initramfs.
dpkg-divert --quiet --local --rename --add /usr/sbin/update-initramfs
ln -s /bin/true /usr/sbin/update-initramfs

# Each Python package compiles its modules, and the certificates are hashed twice.
# The calls are written down, as words for sh.
for program in /usr/bin/py3compile /usr/sbin/update-ca-certificates; do
    dpkg-divert --quiet --local --rename --add $program
    cat >$program <<'END'
#!/bin/sh
line=${0##*/}
for word; do
    line="$line '$(printf %s "$word" | sed "s/'/'\\\\''/g")'"
done
printf 'if command -v %s >/dev/null; then %s; fi\n' "${0##*/}" "$line" >>/run/kbake/put-off
END
    chmod 755 $program
done
touch /run/kbake/put-off
