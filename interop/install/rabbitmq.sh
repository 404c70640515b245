#!/bin/bash
# Installs RabbitMQ, the peer that the AMQP tests and benchmarks compare Waybill with.
set -euo pipefail

version=4.2.5
prefix="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/rabbitmq"

if ! compgen -G "$prefix/conda-meta/rabbitmq-server-$version-*.json" >/dev/null; then
	rm -rf "$prefix"
	micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "rabbitmq-server=$version" "erlang=27"
fi
