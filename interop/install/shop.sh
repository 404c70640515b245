#!/bin/bash
# Downloads the wheels that examples/shop needs beyond those of sdk.sh, so that its test needs no network.
set -euo pipefail

target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/shop"
requirements="$(dirname "$0")/../../examples/shop/loyalty/requirements.txt"

stamp=$(cat "$0" "$requirements" | sha256sum)
if [ "$(cat "$target/installed" 2>/dev/null)" = "$stamp" ]; then
	exit 0
fi
rm -rf "$target"
python3 -m venv "$target/python"
"$target/python/bin/pip" download --quiet --disable-pip-version-check --dest "$target/wheels" -r "$requirements"
echo "$stamp" >"$target/installed"
