#!/bin/sh
# Edits the files that had no drop-in folders in 2015.
set -eu

# These lines go first, because sshd uses the first value that it reads for each setting.
sed -i '1i PasswordAuthentication no\nChallengeResponseAuthentication no' /etc/ssh/sshd_config
printf '\n# The Amazon Time Sync Service\nserver 169.254.169.123 prefer iburst\n' >>/etc/ntp.conf
