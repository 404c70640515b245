#!/bin/bash
# Installs Waybill outside the checkout, from a release archive, in an image and from a clone of HEAD, and
# runs the demo with each.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

VERSION=smoke PLATFORMS="$(go env GOOS)/$(go env GOARCH)" DIST="$scratch/dist" packaging/dist.sh
cd "$scratch/dist"
shasum -a 256 --check SHA256SUMS
tar -xzf waybill-smoke-*.tar.gz --strip-components=1
./waybill version | grep 'waybill smoke '
./waybill demo
"$checkout/packaging/image-smoke.sh" ./waybill

git clone --quiet "file://$checkout" "$scratch/clone"
# The archive's flags, so that its compiled packages are used again.
GOBIN="$scratch/bin" CGO_ENABLED=0 go -C "$scratch/clone" install -trimpath ./cmd/waybill
rm -rf "$scratch/clone"
cd "$scratch/bin"
./waybill demo
