#!/usr/bin/env bash
# Runs every fuzz target, one at a time, until it has found no new path for QUIET seconds or has run for CAP.
# An argument chooses targets, as a regular expression on "PACKAGE TARGET". An input that fails is left in its
# package's testdata/fuzz, where it is a seed from then on.
set -euo pipefail
cd "$(dirname "$0")/.."
quiet=${QUIET:-60} cap=${CAP:-600} work=${WORK:-$PWD/bin/fuzz} status=0 built=

printf '%-62s %8s %12s %6s %10s\n' target seconds runs paths 'last found'
while read -r package target; do
	name=${package//\//-}
	if [ "$built" != "$package" ]; then
		# With -fuzz every library would be instrumented too. That is slow, and their paths would bury ours.
		go test -c -vet=off -gcflags='waybill/...=-d=libfuzzer' -o "$work/$name.test" "./$package"
		built=$package
	fi
	log=$work/$name-$target.log
	# Shrinking an input takes up to a minute by default. A target with goroutines would do little else.
	(cd "$package" && exec "$work/$name.test" -test.run '^$' -test.fuzz "^$target\$" -test.parallel 1 -test.fuzztime "${cap}s" \
		-test.fuzzminimizetime 10x -test.fuzzcachedir "$work/corpus/$name") >"$log" 2>&1 </dev/null &
	fuzzer=$! began=$SECONDS found=0 paths=0 runs=0
	while kill -0 "$fuzzer" 2>/dev/null; do
		sleep 1
		read -r runs total < <(sed -nE 's/.*execs: ([0-9]+) .*total: ([0-9]+).*/\1 \2/p' "$log" | tail -n 1) || continue
		if [ "$total" != "$paths" ]; then
			paths=$total found=$((SECONDS - began))
		elif ((SECONDS - began - found >= quiet)); then
			kill -INT "$fuzzer" 2>/dev/null || true
		fi
	done
	printf '%-62s %8d %12d %6d %8d s\n' "$package $target" $((SECONDS - began)) "${runs:-0}" "$paths" "$found"
	wait "$fuzzer" || { status=1 && grep -v '^fuzz: ' "$log"; }
done < <(git grep -Eo '^func Fuzz\w+' -- '*_test.go' | sed -E 's|/[^/]*:func | |' | sort | grep -E "${1:-.}")
exit "$status"
