#!/usr/bin/env bash
# Unpacks Prometheus, promtool and Alertmanager from Debian's packages. Installing them would also set up
# services that listen on every interface.
set -euo pipefail

target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/prometheus"
# Debian's Alertmanager looks for its templates nowhere else.
templates=/usr/share/prometheus/alertmanager
if [ -x "$target/prometheus" ] && [ -x "$target/promtool" ] && [ -x "$target/prometheus-alertmanager" ] && [ -f "$templates/default.tmpl" ]; then
	exit 0
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

download() { apt-get download -qq 'prometheus=2.42.*' 'prometheus-alertmanager=0.25.*'; }
download || { apt-get -o DPkg::Lock::Timeout=300 update -qq && download; }
for package in ./*.deb; do
	dpkg-deb --extract "$package" root
done
mkdir -p "$target" "$templates"
cp "root$templates"/*.tmpl "$templates/"
cp --remove-destination root/usr/bin/prometheus root/usr/bin/promtool root/usr/bin/prometheus-alertmanager "$target/"
