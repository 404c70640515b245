#!/usr/bin/env bash
# Builds the shop, starts it on loopback, places orders and prints the totals. Its arguments go to the Go program.
set -euo pipefail
cd "$(dirname "$0")/../.."

build=${SHOP_BUILD:-$PWD/bin/shop}
waybill=${WAYBILL_BIN:-$build/waybill}
server=127.0.0.1:${SHOP_SERVER_PORT:-7480}
warehouse=127.0.0.1:${SHOP_WAREHOUSE_PORT:-7481}
database_port=${SHOP_DATABASE_PORT:-7482}

# Debian keeps PostgreSQL's programs off the path.
for programs in /usr/lib/postgresql/*/bin ${WAYBILL_POSTGRES_BIN:+"$WAYBILL_POSTGRES_BIN"}; do PATH=$programs:$PATH; done
for program in go python3 npm initdb psql; do
	command -v $program >/dev/null || { echo "The shop needs $program: see examples/shop/README.md." >&2; exit 1; }
done

# The variables with which you reach a server of your own must not reach this one.
unset "${!WAYBILL_@}" "${!OTEL_@}" "${!PG@}"
export WAYBILL_SERVER=${SHOP_SERVER:-http://$server}
export DATABASE_URL=${SHOP_DATABASE:-postgres://shop@127.0.0.1:$database_port/postgres?sslmode=disable}
export WAREHOUSE_URL=http://$warehouse
WAREHOUSE_SECRET=whsec_$(head -c 24 /dev/urandom | base64)
export WAREHOUSE_SECRET

build_all() {
	mkdir -p "$build"
	[ "$waybill" != "$build/waybill" ] || go build -o "$waybill" ./cmd/waybill
	go build -buildvcs=false -o "$build/shop" ./examples/shop

	# npm works on a copy, so that it leaves nothing among the sources.
	tar -cf - --exclude node_modules --exclude dist sdk/typescript examples/shop/receipts | tar -xf - -C "$build"
	if [ ! -e "$build/installed" ]; then
		python3 -m venv "$build/python"
		"$build/python/bin/pip" install --quiet --disable-pip-version-check ./sdk/python -r examples/shop/loyalty/requirements.txt
		(cd "$build/sdk/typescript" && npm install --silent --no-audit --no-fund)
		(cd "$build/examples/shop/receipts" && npm install --silent --no-audit --no-fund --ignore-scripts)
		touch "$build/installed"
	fi
	(cd "$build/examples/shop/receipts" && npm run --silent build)
}

# PostgreSQL refuses to run as root.
as_owner() (
	cd "$data"
	if [ "$EUID" = 0 ]; then runuser -u nobody -- "$@"; else "$@"; fi
)

start_database() {
	[ "$EUID" != 0 ] || chown nobody "$data"
	as_owner initdb -D postgres --username=shop --auth=trust --encoding=UTF8 --no-locale --no-sync >/dev/null
	as_owner pg_ctl -D postgres --silent --log postgres.log -o "-h 127.0.0.1 -p $database_port -k ''" start ||
		{ cat "$data/postgres.log" >&2; exit 1; }
}

start_server() {
	touch "$data/waybill.log"
	"$waybill" serve --data "$data/waybill" --http "$server" --amqp off --kafka off --sqs off >>"$data/waybill.log" 2>&1 &
	server_pid=$!
	until grep -q 'is ready' "$data/waybill.log"; do
		kill -0 $server_pid 2>/dev/null || { cat "$data/waybill.log" >&2; exit 1; }
		sleep 0.1
	done
}

stop_all() {
	for pid in $services $server_pid; do
		if kill "$pid" 2>/dev/null; then wait "$pid" || true; fi
	done
	[ ! -e "$data/postgres/postmaster.pid" ] || as_owner pg_ctl -D postgres --silent --mode fast stop || true
	rm -rf "$data"
}

echo "Building in $build" >&2
build_all >&2

data=$(mktemp -d) services='' server_pid=''
trap stop_all EXIT
[ -n "${SHOP_DATABASE:-}" ] || start_database
[ -n "${SHOP_SERVER:-}" ] || start_server
"$waybill" outbox ddl | psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 "$DATABASE_URL" >&2
"$waybill" apply -f examples/shop/topology.yaml >&2

"$build/python/bin/python" examples/shop/loyalty/loyalty.py &
services="$services $!"
node "$build/examples/shop/receipts/dist/receipts.js" &
services="$services $!"
"$build/shop" --listen "$warehouse" "$@" &
services="$services $!"
wait $!

if [ -t 0 ]; then
	read -rp "The dashboard is at $WAYBILL_SERVER. Press Enter to stop. "
fi
