#!/bin/sh
# Installs Debian's Chromium, which the browser tests drive, and the fonts that the screenshots use.
# Debian keeps only its latest security build of Chromium, so there is no version to pin.
set -eu

if command -v chromium >/dev/null; then
	exit 0
fi
apt-get -o DPkg::Lock::Timeout=300 update -qq
DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends \
	chromium fonts-inter fonts-dejavu-core
