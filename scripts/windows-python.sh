#!/bin/sh
# usage: windows-python.sh ARGUMENT...
# Runs Windows' Python under Wine, with the light runtime installed and the checkout as its current folder.
#
# The first run fills build/windows (or OFFNORM_WINDOWS) with about 1 GB. That takes micromamba, for conda-forge's
# Python, and Debian's Wine and binutils, which it installs if it has root rights.
set -eu
cd "$(dirname "$0")/.."
home=$(realpath -m "${OFFNORM_WINDOWS:-build/windows}")
wine=/usr/lib/wine/wine64
version=3.11
# Wine asks for Mono and Gecko unless they are off, and its own C runtime lacks functions that NumPy needs.
export WINEPREFIX="$home/wine" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b"
export LC_ALL=C.UTF-8

fail() {
    echo "error: $*" >&2
    exit 1
}

make_windows() {
    command -v micromamba >/dev/null || fail "Windows' Python comes from conda-forge. Install micromamba."
    echo "Setting up Wine and Windows' Python in $home; this takes a minute or two, once." >&2
    rm -rf "$home/python" "$home/wine" "$home/installed"
    CONDA_OVERRIDE_WIN=10 micromamba create -q -y -p "$home/python" --platform win-64 \
        --override-channels -c conda-forge "python=$version"
    "$wine" winecfg -v win10 >"$home/wine.log" 2>&1 9>&-
    # Windows shares each drive as \\localhost\C$, which gives the tests a share's kind of path.
    mkdir -p "$WINEPREFIX/dosdevices/unc/localhost"
    ln -s ../../../drive_c "$WINEPREFIX/dosdevices/unc/localhost/c\$"
    # Code in Rust, such as pydantic's, asks for random bytes through a library that Wine 8 lacks. This one forwards
    # that call to the older function that does the same.
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$home/forward.def"
    ld -m i386pep --shared -e 0 "$home/forward.def" -o "$home/python/bcryptprimitives.dll"
    touch "$home/ready"
}

install_packages() {
    uv=$(command -v uv || command -v .tools/bin/uv) || fail "uv is missing. Run \`make setup\` first."
    "$uv" pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version "$version" \
        --target "$home/python/Lib/site-packages" --reinstall-package offnorm-runtime ./runtime pytest httpx httpx2 onnx
}

[ "$(uname -sm)" = "Linux x86_64" ] || fail "The tests for Windows need Wine on x86-64 Debian or Ubuntu."
if ! [ -x "$wine" ] || ! command -v ld >/dev/null; then
    [ "$(id -u)" = 0 ] || fail "The tests for Windows need Wine: sudo apt install wine wine64 binutils."
    { apt-get update -qq && apt-get install -qq -y --no-install-recommends wine wine64 binutils; } >&2
fi
mkdir -p "$home"
(
    flock 9
    [ -e "$home/ready" ] || make_windows
    sources=$(find runtime offnorm/base offnorm/migrations offnorm/runtime -name '*.py' -o -name '*.toml' | sort)
    # shellcheck disable=SC2086
    stamp=$(cat $sources scripts/windows-python.sh | cksum)
    [ "$(cat "$home/installed" 2>/dev/null)" = "$stamp" ] || { install_packages && echo "$stamp" >"$home/installed"; }
) 9>"$home/lock"

# Opening a file is slow under Wine, so bytecode is always kept, and outside the checkout. Linux's Python, which
# builds the package above, must not see this.
export PYTHONDONTWRITEBYTECODE='' PYTHONPYCACHEPREFIX='C:\bytecode'
# Under Wine, Python cannot start with its output in a file, so that goes through a pipe.
exec bash -o pipefail -c '"$@" </dev/null 2>&1 | cat' bash "$wine" "$home/python/python.exe" "$@"
