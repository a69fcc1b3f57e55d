# Shared by windows.sh and arm.sh, which define `foreign_python` and then call these.
root=$PWD/build/$platform
mkdir -p "$root"
version=$(cat .python-version)

# Unpacks conda-forge's Python for the platform given into $root/python.
install_python() {
    [ -e "$root/python/conda-meta" ] || micromamba create --quiet --yes --prefix "$root/python" \
        --platform "$1" --override-channels --channel conda-forge "python=$version"
}

# Installs the wheels of nacc's dependencies, for the platform tags given, into $root/packages.
install_wheels() {
    [ "$root/packages/installed" -nt pyproject.toml ] && return
    rm -rf "$root/packages"
    "${PYTHON:-python3}" -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > "$root/requirements.txt"
    "${PYTHON:-python3}" -m pip install --quiet --target "$root/packages" --only-binary :all: \
        --python-version "$version" --requirement "$root/requirements.txt" pytest "$@"
    touch "$root/packages/installed"
}

# Runs a slice of the tests there, and compares the bits of kernels and a solve with this machine's.
check_platform() {
    foreign_python -m pytest -q -o cache_dir="build/$platform/pytest" \
        tests/backend/test_calls.py tests/backend/test_jit.py tests/files/test_atomic.py \
        tests/rigorous/test_environment.py tests/rigorous/test_rounding.py
    foreign_python -m nacc solve examples/boxed.nac
    foreign_python -m tests.platforms.bits > "$root/bits.txt"
    "${PYTHON:-python3}" -m tests.platforms.bits | diff --strip-trailing-cr - "$root/bits.txt"
    echo "$platform: the same bits in $(wc -l < "$root/bits.txt") results"
}
