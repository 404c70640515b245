#!/usr/bin/env bash
# Installs SeaweedFS, the S3 server of the archive's tests, from conda-forge.
set -euo pipefail

target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/seaweedfs"
if [ -x "$target/bin/weed" ]; then
	exit 0
fi
if ! command -v micromamba >/dev/null; then
	echo "SeaweedFS is installed with micromamba, which is not on the PATH" >&2
	exit 1
fi
micromamba create --yes --quiet --prefix "$target" --override-channels --channel conda-forge seaweedfs=4.18
