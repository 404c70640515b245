#!/bin/bash
# Installs what builds, checks and tests the Python and TypeScript clients.
set -euo pipefail

target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/sdk"

stamp=$(sha256sum <"$0")
if [ "$(cat "$target/installed" 2>/dev/null)" = "$stamp" ]; then
	exit 0
fi
rm -rf "$target"
mkdir -p "$target"
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
httpx=httpx==0.29.0

python3 -m venv "$target/python"
"$target/python/bin/pip" install $httpx mypy==2.5.0 fastapi==0.170.1 uvicorn==0.58.0 psycopg==3.3.11 psycopg-binary==3.3.11 psycopg-pool==3.3.4

# The tests install the packages into empty environments from these wheels and this npm cache.
"$target/python/bin/pip" download --dest "$target/wheels" $httpx flit_core==4.2.0
npm install --silent --no-audit --no-fund --cache "$target/npm-cache" --prefix "$target/node" \
	typescript@5.9.3 @types/node@20.19.43 eslint@10.17.0 typescript-eslint@8.79.0 express@5.3.0 pg@8.23.1

# The scenarios run on the oldest Python that the client supports.
micromamba create --yes --quiet --prefix "$target/oldest-python" --channel conda-forge python=3.10 pip
"$target/oldest-python/bin/python" -m pip install --root-user-action ignore $httpx

echo "$stamp" >"$target/installed"
