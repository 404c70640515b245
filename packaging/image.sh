#!/bin/bash
# Builds the image that the Dockerfile describes, as an OCI archive, with umoci and no daemon. It needs root,
# to give files to the image's user.
#
#   packaging/image.sh PROGRAM ARCHIVE
#
# PROGRAM is a waybill for Linux. ARCH is its architecture, and defaults to Go's.
set -euo pipefail

program=${1:?give the program and the archive to write}
archive=${2:?give the archive to write}
dockerfile=$(dirname "$0")/../Dockerfile
PATH=${WAYBILL_TOOLS:-$HOME/.cache/waybill-tools}/umoci:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The words of one of the Dockerfile's instructions, so that the two images cannot drift apart.
words() { sed -e :a -e '/\\$/{N;s/\\\n//;ba' -e '}' "$dockerfile" | sed -n "s/^$1 //p" | tr -d '[]",'; }

config=(--os linux --architecture "${ARCH:-$(go env GOARCH)}")
for pair in USER:user WORKDIR:workingdir VOLUME:volume ENV:env EXPOSE:exposedports ENTRYPOINT:entrypoint CMD:cmd; do
	for word in $(words "${pair%:*}"); do
		config+=("--config.${pair#*:}" "$word")
	done
done

root=$work/root
user=$(words USER)
install -d -m 755 "$root" "$root/etc" "$root/etc/ssl" "$root/etc/ssl/certs"
install -m 755 "$program" "$root/waybill"
install -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
install -d -o "${user%:*}" -g "${user#*:}" "$root/data" "$root/tmp"

image=$work/layout:latest
umoci init --layout "$work/layout"
umoci new --image "$image"
tar -cf "$work/layer.tar" --numeric-owner -C "$root" .
umoci raw add-layer --image "$image" "$work/layer.tar"
umoci config --image "$image" "${config[@]}"
umoci gc --layout "$work/layout"
tar -cf "$archive" -C "$work/layout" .
echo "$archive"
