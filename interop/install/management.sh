#!/bin/bash
# Installs Celery's Flower, which interop/management drives. rabbitmqadmin comes with RabbitMQ.
set -euo pipefail

target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/management"

# The stamp holds what pins the versions, so changing one installs afresh.
stamp=$(sha256sum <"$0")
if [ "$(cat "$target/installed" 2>/dev/null)" = "$stamp" ]; then
	exit 0
fi
rm -rf "$target"
mkdir -p "$target"

python3 -m venv "$target/python"
"$target/python/bin/pip" install --quiet --disable-pip-version-check celery==5.7.0 flower==2.2.0

echo "$stamp" >"$target/installed"
