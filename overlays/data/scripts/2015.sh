#!/bin/sh
# Edits the files that had no drop-in folders in 2015.
set -eu

# sshd takes the first value that it reads.
sed -i '1i PasswordAuthentication no\nChallengeResponseAuthentication no' /etc/ssh/sshd_config
printf '\n# The Amazon Time Sync Service\nserver 169.254.169.123 prefer iburst\n' >>/etc/ntp.conf
