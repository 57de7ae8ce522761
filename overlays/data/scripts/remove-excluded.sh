#!/bin/sh
# Removes the files that dpkg's settings leave out. The essential packages were extracted without
# dpkg, and dpkg does not remove such a file when it installs them again.
set -eu

settings=/etc/dpkg/dpkg.cfg.d/kbake-lean
[ -e $settings ] || exit 0

# dpkg takes = or a space after the rule's name, and a pattern with or without quotes.
rules=$(sed -r "s/^(path-[a-z]+)[[:space:]=]+([\"']?)(.*[^[:space:]])\\2[[:space:]]*\$/\\1 \\3/" $settings)

# Turn the rules into one test for find, in which the last rule that matches decides, as in dpkg.
set -- -false
while read -r rule pattern; do
    case $rule in
    path-exclude) set -- \( "$@" -o -path "$pattern" \) ;;
    path-include) set -- \( "$@" ! -path "$pattern" \) ;;
    esac
done <<END
$rules
END

# A rule may name a file by a path through one of the links into /usr.
find / /bin/ /lib/ /sbin/ -xdev "$@" \( ! -type d -o -empty \) -delete
