#!/bin/bash
# Installs the linters for Go, Python, JavaScript and shell.
set -euo pipefail

target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/lint"

stamp=$(sha256sum <"$0")
if [ "$(cat "$target/installed" 2>/dev/null)" = "$stamp" ]; then
	exit 0
fi
rm -rf "$target"
micromamba create --yes --quiet --prefix "$target" --channel conda-forge golangci-lint=2.12.2 shellcheck=0.11.0 ruff=0.16.9
npm install --silent --no-audit --no-fund --prefix "$target" eslint@10.17.0 @eslint/js@10.0.1 globals@17.15.1
echo "$stamp" >"$target/installed"
