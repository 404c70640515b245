#!/bin/bash
# Installs the AMQP clients that interop/amqp drives: pika, Celery, amqplib and Spring AMQP.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
pom="$here/../amqp/clients/spring/pom.xml"
target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/amqp-clients"

# The stamp holds what pins the versions, so changing one installs afresh.
stamp=$(cat "$0" "$pom" | sha256sum)
if [ "$(cat "$target/installed" 2>/dev/null)" = "$stamp" ]; then
	exit 0
fi
rm -rf "$target"
mkdir -p "$target"

python3 -m venv "$target/python"
"$target/python/bin/pip" install --quiet --disable-pip-version-check pika==1.5.2 celery==5.7.0
npm install --silent --no-audit --no-fund --prefix "$target/node" amqplib@2.4.4
mvn --batch-mode --quiet --file "$pom" dependency:copy-dependencies -DoutputDirectory="$target/spring"

echo "$stamp" >"$target/installed"
