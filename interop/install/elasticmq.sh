#!/usr/bin/env bash
# Fetches ElasticMQ's server and its dependencies from Maven Central.
set -euo pipefail

version=1.6.14
target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/elasticmq"
if [ -f "$target/lib/elasticmq-server_2.13-$version.jar" ]; then
	exit 0
fi

rm -rf "$target"
mkdir -p "$target"
cat >"$target/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>waybill</groupId>
  <artifactId>elasticmq-peer</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.elasticmq</groupId>
      <artifactId>elasticmq-server_2.13</artifactId>
      <version>$version</version>
    </dependency>
  </dependencies>
</project>
POM
mvn --batch-mode --quiet --file "$target/pom.xml" dependency:copy-dependencies -DoutputDirectory=fetched
mv "$target/fetched" "$target/lib"
