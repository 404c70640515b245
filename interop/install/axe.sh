#!/bin/bash
# Installs axe-core, with which the browser tests check each page for accessibility.
set -euo pipefail

version=4.14.1
target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/axe"

if [ "$(cat "$target/installed" 2>/dev/null)" = "$version" ]; then
	exit 0
fi
npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$target" "axe-core@$version"
echo "$version" >"$target/installed"
