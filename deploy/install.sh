#!/bin/sh
# Installs this checkout as a system service, or upgrades one. Safe to run again.
#
# Each version gets an environment of its own, and is switched to only once it has accepted the settings.
# The settings, the journal and the tokens are never changed.
set -eu
umask 022

usage() {
    cat <<END
usage: sudo $0 [--cluster] [--root DIR]

  --cluster   also install what --nats needs; remembered for upgrades
  --root DIR  only put the files under DIR: make no user, and start nothing
  PYTHON      names the interpreter (3.11 or later; default /usr/bin/python3)
END
}

fail() {
    echo "install.sh: $1" >&2
    exit 1
}

root='' extras=''
while [ $# -gt 0 ]; do
    case $1 in
    --cluster) extras='[cluster]' ;;
    --root)
        [ -n "${2:-}" ] || fail "--root needs a directory"
        mkdir -p "$2"
        root=$(cd "$2" && pwd)
        shift
        ;;
    -h | --help) usage && exit 0 ;;
    *) usage >&2 && exit 2 ;;
    esac
    shift
done

source=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-/usr/bin/python3}
home=$root/opt/relay
config=$root/etc/relay/relay.toml

if [ -z "$root" ]; then
    [ "$(id -u)" = 0 ] || fail "run this with sudo, or pass --root DIR"
    [ -d /run/systemd/system ] || fail "systemd is not running here: see docs/howto/operating.md for Docker"
fi
"$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    fail "$python must be Python 3.11 or later, with venv (Debian: python3-venv); PYTHON names another"

mkdir -p "$home/releases"
exec 9<"$home"
flock --nonblock 9 || fail "another install is running"
[ ! -e "$home/current/with-cluster" ] || extras='[cluster]'

release=$(mktemp -d "$home/releases/$(date -u +%Y%m%dT%H%M%S)-XXXX")
trap 'rm -rf "$release"' EXIT
trap 'exit 1' HUP INT TERM
chmod 755 "$release"
"$python" -m venv "$release"
"$release/bin/pip" install --quiet --disable-pip-version-check \
    --constraint "$source/requirements.lock" "$source$extras"
[ -z "$extras" ] || touch "$release/with-cluster"

[ -d "$root/etc/relay" ] || install -d -m 750 "$root/etc/relay"
[ -e "$config" ] || install -m 640 "$source/deploy/relay.toml" "$config"
install -D -m 644 "$source/systemd/relay.sysusers" "$root/etc/sysusers.d/relay.conf"
if [ -z "$root" ]; then
    systemd-sysusers /etc/sysusers.d/relay.conf
    chgrp relay /etc/relay "$config"
    [ -e /var/lib/relay ] || install -d -m 700 -o relay -g relay /var/lib/relay
    # Check the settings as the service's user, who may be unable to read a key that root can.
    set -- runuser -u relay -- env XDG_STATE_HOME=/var/lib
else
    set -- env RELAY_DATA_DIR="$root/var/lib/relay"
fi
"$@" "$release/bin/relay" serve --check --config "$config" ||
    fail "the new version was not installed, and the service is as it was"

previous=$(readlink "$home/current" || true)
trap - EXIT
ln -sfn "releases/${release##*/}" "$home/next"
mv -T "$home/next" "$home/current"
[ -z "$previous" ] || ln -sfn "$previous" "$home/previous"
mkdir -p "$root/usr/local/bin" "$root/etc/systemd/system"
ln -sfn "$home/current/bin/relay" "$root/usr/local/bin/relay"
install -m 644 "$source/systemd/relay.service" "$source/systemd/relay.socket" "$root/etc/systemd/system/"

if [ -z "$root" ]; then
    systemctl daemon-reload
    if [ -z "$previous" ]; then
        systemctl enable --now relay.socket relay.service
    else
        systemctl try-restart relay.service
    fi || fail "the service did not start: see journalctl -u relay, and docs/howto/operating.md to go back"
fi
for old in "$home"/releases/*; do
    [ "$old" = "$release" ] || [ "$old" = "$home/$previous" ] || rm -rf "$old"
done

echo "installed $("$release/bin/relay" --version)"
[ -e "$root/var/lib/relay/tokens.json" ] || cat <<END
Now make a token for your agents, and one for each person:
  sudo relay token create agent --role publish --data-dir $root/var/lib/relay
  sudo relay token create NAME --role decide --data-dir $root/var/lib/relay
END
