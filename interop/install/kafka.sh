#!/bin/sh
# Installs Apache Kafka with its tools, and the Kafka clients that are not Go modules.
# It needs Java 17 or later, Maven, Node.js and Python.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
tools=${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/kafka
mkdir -p "$tools"

if ! cmp -s "$here/kafka.pom.xml" "$tools/installed.pom.xml"; then
	rm -rf "$tools/libs"
	mvn --batch-mode --quiet --file "$here/kafka.pom.xml" -DoutputDirectory="$tools/libs" \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
	cp "$here/kafka.pom.xml" "$tools/installed.pom.xml"
fi

[ -x "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv"
"$tools/venv/bin/pip" install --quiet --disable-pip-version-check confluent-kafka==2.16.1

npm install --silent --no-audit --no-fund --no-package-lock --prefix "$tools" kafkajs@2.2.4

if ! command -v kcat >/dev/null; then
	apt-get -o DPkg::Lock::Timeout=300 update -qq
	apt-get -o DPkg::Lock::Timeout=300 install -qq -y kcat
fi
