#!/bin/sh
# Prints the License fields of each copyright file that is in Debian's machine-readable format.

grep -lsZ -m 1 -E '^Format: .*(copyright-format|dep5)' /usr/share/doc/*/copyright |
    xargs -0 -r grep -aH '^License:'
# An image whose overlay has removed its documentation is no fault.
exit 0
