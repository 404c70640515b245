#!/bin/bash
# Unpacks umoci, which builds container images with no daemon, from Debian's package.
set -euo pipefail

target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/umoci"
if [ -x "$target/umoci" ]; then
	exit 0
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
download() { apt-get download -qq 'umoci=0.4.7*'; }
download || { apt-get -o DPkg::Lock::Timeout=300 update -qq && download; }
dpkg-deb --extract ./*.deb root
install -D root/usr/bin/umoci "$target/umoci"
