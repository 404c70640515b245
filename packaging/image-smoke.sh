#!/bin/bash
# Builds the image from a program, unpacks it, and runs the demo as the image's user, with only the image's files.
set -euo pipefail

PATH=${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/umoci:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$(dirname "$0")/image.sh" "${1:?give the program}" "$scratch/image.tar"
mkdir "$scratch/layout"
tar -xf "$scratch/image.tar" -C "$scratch/layout"
umoci unpack --image "$scratch/layout:latest" "$scratch/bundle"

config=$(tr -d ' \t\n' <"$scratch/bundle/config.json")
for wanted in '"args":["/waybill","serve"]' '"uid":65532' '"cwd":"/data"' '"WAYBILL_DEFAULT_SQS=0.0.0.0:9324"'; do
	if [[ $config != *"$wanted"* ]]; then
		echo "the image's configuration lacks $wanted" >&2
		exit 1
	fi
done
# The demo listens on loopback.
env -i "$(command -v chroot)" --userspec=65532:65532 "$scratch/bundle/rootfs" /waybill demo
