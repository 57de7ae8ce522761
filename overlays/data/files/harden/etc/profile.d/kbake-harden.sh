# shellcheck shell=bash
# A login shell ends after a quarter of an hour without input. dash has no such timer.
if [ -n "${BASH_VERSION-}" ] && [ -z "${TMOUT-}" ]; then
    declare -xr TMOUT=900
fi
