#!/bin/sh
# Makes .venv on whichever TFX line this machine can run. OFFNORM_LINE=1.16 or 1.21 overrides the choice.
set -eu
cd "$(dirname "$0")/.."
venv=${OFFNORM_VENV:-.venv}

fail() {
    echo "error: $*" >&2
    exit 1
}

machine_line() {
    case "$(uname -sm)" in
    "Darwin arm64") echo 1.21 ;;
    "Linux x86_64")
        glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || fail "TensorFlow needs glibc, which this Linux lacks. Use the Dockerfile."
        if [ "$(echo "$glibc" | cut -d. -f2)" -ge 39 ]; then echo 1.21; else echo 1.16; fi
        ;;
    *) fail "TFX has no build for $(uname -sm). Use x86-64 Linux, Apple silicon, or the Dockerfile." ;;
    esac
}

# uv finds no Python behind an inactive pyenv shim, so pyenv's own folder is searched too.
find_python() {
    for version in "$@"; do
        for candidate in "python$version" "$(pyenv root 2>/dev/null || echo "$HOME/.pyenv")"/versions/"$version".*/bin/python; do
            "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
        done
    done
    "$uv" python install "$1" >&2 && "$uv" python find "$1"
}

line=${OFFNORM_LINE:-$(machine_line)}
case "$line" in
1.16) versions="3.10" ;;
1.21) versions="3.13 3.12 3.11" ;;
*) fail "OFFNORM_LINE is $line; set it to 1.16 or 1.21." ;;
esac
pins="requirements/tfx-$line.txt"
stamp="$line $(pwd) $(cat "$pins" pyproject.toml | cksum)"
[ "$(cat "$venv/.stamp" 2>/dev/null)" = "$stamp" ] && exit 0

uv=$(command -v uv || echo .tools/bin/uv)
if ! [ -x "$uv" ]; then
    { python3 -m venv .tools && .tools/bin/pip install --quiet uv; } ||
        fail "Setting up needs uv, or python3 with its venv module (apt install python3-venv), and a way to PyPI."
fi

# shellcheck disable=SC2086
python=$(find_python $versions) ||
    fail "TFX $line needs Python ${versions%% *}, which is neither installed nor could be fetched. Install it, with pyenv say."
echo "Installing TFX $line for $python into $venv; this takes a few minutes, once."
[ "$("$venv/bin/python" -V 2>/dev/null)" = "$("$python" -V)" ] || "$uv" venv --quiet --clear --python "$python" "$venv"
# TFX takes several times as long to import without compiled bytecode.
"$uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" -r "$pins" -e . ||
    fail "The install failed, as shown above. A package that is built from source needs a C++ compiler (apt install g++)."
echo "$stamp" >"$venv/.stamp"
