#!/bin/sh
# usage: debian-root.sh FOLDER COMMAND...
# Runs a command in a Debian 13 root, which is made in FOLDER if need be, with a copy of this checkout as /src.
set -eu
cd "$(dirname "$0")/.."
root=$1
shift
if [ "$(id -u)" != 0 ] || ! command -v debootstrap >/dev/null; then
    echo "error: A Debian 13 root needs root rights and debootstrap (apt install debootstrap)." >&2
    exit 1
fi
if ! [ -e "$root/.ready" ]; then
    debootstrap --variant=minbase --include=ca-certificates,g++,python3,python3-dev,python3-venv trixie "$root"
    touch "$root/.ready"
fi
# The root reaches the network as this machine does.
cp -L /etc/resolv.conf /etc/hosts "$root/etc/"
cp -L /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
mkdir -p "$root/src"
find "$root/src" -mindepth 1 -maxdepth 1 ! -name .tools -exec rm -rf {} +
git ls-files --cached --others --exclude-standard -z | tar --null --ignore-failed-read -T - -c | tar -x -C "$root/src"
# The mounts are private to this command, and end with it.
# shellcheck disable=SC2016
exec unshare --mount sh -c 'root=$1; shift
    mount -t proc proc "$root/proc" && mount --rbind /dev "$root/dev" && mount --rbind /sys "$root/sys" &&
    exec chroot "$root" env -C /src PATH=/usr/local/bin:/usr/sbin:/usr/bin "$@"' sh "$root" "$@"
