#!/usr/bin/env bash
# Installs the SQS and SNS clients that the tests drive, AWS's verifier of SNS signatures, and moto, which they compare with.
set -euo pipefail

clients="$(cd "$(dirname "$0")/../sqs/clients" && pwd)"
target="${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/sqs"
mkdir -p "$target"

# Debian 12's command line is older than SQS's JSON protocol, so it speaks Query.
if [ ! -x /usr/bin/aws ]; then
	install_aws() { apt-get -o DPkg::Lock::Timeout=300 install -qq -y --no-install-recommends 'awscli=2.9.*'; }
	install_aws || { apt-get -o DPkg::Lock::Timeout=300 update -qq && install_aws; }
fi

if ! cmp -s "$clients/requirements.txt" "$target/requirements.txt"; then
	python3 -m venv "$target/venv"
	"$target/venv/bin/pip" install --quiet --disable-pip-version-check -r "$clients/requirements.txt"
	cp "$clients/requirements.txt" "$target/"
fi

if ! cmp -s "$clients/package.json" "$target/package.installed.json"; then
	cp "$clients/package.json" "$target/"
	npm install --prefix "$target" --no-audit --no-fund --loglevel=error
	cp "$clients/package.json" "$target/package.installed.json"
fi
