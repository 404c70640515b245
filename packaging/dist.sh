#!/bin/bash
# Builds the release archives and their checksums.
#
#   VERSION    defaults to what git calls this commit
#   PLATFORMS  defaults to Linux and macOS, on amd64 and arm64
#   DIST       the output directory; defaults to dist
set -euo pipefail
cd "$(dirname "$0")/.."

version=${VERSION:-$(git describe --tags --always --dirty)}
read -ra platforms <<<"${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}"
dist=${DIST:-dist}

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
mkdir -p "$dist"

archives=()
for platform in "${platforms[@]}"; do
	os=${platform%/*}
	name="waybill-$version-$os-${platform#*/}"
	CGO_ENABLED=0 GOOS=$os GOARCH=${platform#*/} \
		go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$staging/$name/waybill" ./cmd/waybill
	cp -R README.md docs "$staging/$name/"
	if [[ $os == linux ]]; then
		cp packaging/waybill.service "$staging/$name/"
	fi
	tar -czf "$dist/$name.tar.gz" -C "$staging" "$name"
	archives+=("$name.tar.gz")
	echo "$dist/$name.tar.gz"
done

cd "$dist"
shasum -a 256 "${archives[@]}" >SHA256SUMS
echo "$dist/SHA256SUMS"
