#!/bin/bash
# Runs nacc on Windows' Python under Wine. Needs Debian's wine and wine64, and micromamba.
set -euo pipefail
platform=windows
source tests/platforms/common.sh

# Wine's own ucrtbase lacks functions that NumPy calls, its WMI crashes Python's `platform`, and
# Python needs pipes for its streams.
foreign_python() {
    : | WINEPREFIX=$root/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml,wbemprox=;ucrtbase=n,b" \
        WINEPATH="Z:$root/python/Library/bin" PYTHONPATH="Z:$root/packages" \
        NACC_CACHE_DIR="Z:$root/cache" wine "$root/python/python.exe" "$@" 2> >(cat >&2) | cat
}

install_python win-64
# pip reads the markers of this machine, and so would miss what only Windows needs.
install_wheels --platform win_amd64 colorama
check_platform
