#!/bin/sh
# Runs the tests on the TFX line that `make test` does not use on this machine. Arguments go to pytest.
#
# With glibc 2.39 or newer, that is TFX 1.16 in a second virtual environment. With an older one it is TFX 1.21,
# which needs a Debian 13 root: that takes root rights and debootstrap, and is kept in build/trixie.
set -eu
cd "$(dirname "$0")/.."

if [ "$(getconf GNU_LIBC_VERSION | cut -d. -f2)" -ge 39 ]; then
    OFFNORM_LINE=1.16 OFFNORM_VENV=build/venv-1.16 sh scripts/setup.sh
    exec build/venv-1.16/bin/pytest -n 2 --dist loadgroup --no-loadscope-reorder "$@"
fi

root=${OFFNORM_ROOT:-build/trixie}
# The S3 tests' server is one program, which the root gets a copy of.
if weed=$(command -v "${OFFNORM_WEED:-weed}"); then
    sh scripts/debian-root.sh "$root" true
    cp -Lu "$weed" "$root/usr/local/bin/weed"
fi
unset OFFNORM_WEED OFFNORM_BROWSER
sh scripts/debian-root.sh "$root" sh -c \
    'OFFNORM_VENV=/opt/tests sh scripts/setup.sh && /opt/tests/bin/pytest -n 2 --dist loadgroup --no-loadscope-reorder -p no:cacheprovider "$@"' sh "$@"
