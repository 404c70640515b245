#!/bin/sh
# Installs Kafka Streams and Kafka Connect, at the version of Apache Kafka in kafka.pom.xml, with
# Debezium's connector for PostgreSQL. It needs a JDK, 17 or later, and Maven.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
tools=${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/kafka-apps
mkdir -p "$tools"

version=$(sed -n 's|.*<kafka.version>\(.*\)</kafka.version>.*|\1|p' "$here/kafka.pom.xml")
wanted="$version $(cksum <"$here/kafka-apps.pom.xml")"

if [ "$wanted" != "$(cat "$tools/installed" 2>/dev/null)" ]; then
	rm -rf "$tools/libs" "$tools/installed"
	mvn --batch-mode --quiet --file "$here/kafka-apps.pom.xml" -Dkafka.version="$version" -DoutputDirectory="$tools/libs" \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
	echo "$wanted" >"$tools/installed"
fi
