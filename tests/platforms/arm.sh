#!/bin/bash
# Runs nacc on Arm's Python under QEMU. Needs Debian's qemu-user-static and mmdebstrap, and micromamba.
set -euo pipefail
platform=arm
source tests/platforms/common.sh

# Under QEMU, LLVM would take this machine's processor for the guest's.
foreign_python() {
    PYTHONPATH=$root/packages NACC_CACHE_DIR=$root/cache NUMBA_CPU_NAME=generic \
        qemu-aarch64-static -cpu neoverse-n1 -L "$root/system" "$root/python/bin/python" "$@"
}

[ -e "$root/system" ] || mmdebstrap --quiet --variant=extract \
    --architectures=arm64 --include=libstdc++6,libgomp1,zlib1g bookworm "$root/system"
install_python linux-aarch64
install_wheels --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
    --platform manylinux_2_26_aarch64 --platform manylinux2014_aarch64
check_platform
