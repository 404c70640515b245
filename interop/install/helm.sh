#!/bin/bash
# Installs Helm.
set -euo pipefail

target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/helm"
if [ ! -x "$target/bin/helm" ]; then
	micromamba create --yes --quiet --prefix "$target" --channel conda-forge kubernetes-helm=4.2.0
fi
