#!/bin/sh
# Prints the License fields of each copyright file that is in Debian's machine-readable format.

grep -lsZ -m 1 -E '^Format: .*(copyright-format|dep5)' /usr/share/doc/*/copyright |
    xargs -0 -r grep -aH '^License:'
# grep fails if an overlay has removed the documentation, which is not an error.
exit 0
