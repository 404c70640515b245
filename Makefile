export CGO_ENABLED ?= 0
export AWS_EC2_METADATA_DISABLED = true
TOOLS := $(or $(WAYBILL_TOOLS),$(HOME)/.cache/waybill-tools)
SDK_MODULES := $(TOOLS)/sdk/node/node_modules
MODULES := . interop bench

.PHONY: build test race tools interop soak soak-cluster fuzz lint bench dist

build:
	go build -o bin/waybill ./cmd/waybill

test:
	go test ./...

# The linter vets every module, so the slower suites do not do it again.
# The race detector needs cgo, and the tag keeps Pebble from compiling a C library that it never calls.
race:
	CGO_ENABLED=1 go test -race -short -vet=off -tags pebblegozstd ./...

# Installs the real brokers, clients, browser and linters that interop, bench and lint need.
tools:
	set -e; for script in interop/install/*.sh; do bash $$script; done

interop: build
	cd interop && WAYBILL_BIN=$(CURDIR)/bin/waybill go test -vet=off -p 2 -count 1 -timeout 15m ./...

# make soak FAULTS=50 SEED=7 runs one round again.
FAULTS ?= 2000
SEED ?= 1
soak:
	cd interop && go test ./faults -run TestPromisesHoldThroughCrashes -v -count 1 -timeout 0 -faults $(FAULTS) -seed $(SEED)

# make soak-cluster FAULTS=25 SEED=7 runs one round again.
soak-cluster: FAULTS = 1000
soak-cluster: build
	cd interop && WAYBILL_BIN=$(CURDIR)/bin/waybill go test ./cluster -run TestPromisesHoldInACluster -v -count 1 -parallel 4 -timeout 0 -retakes 0 -faults $(FAULTS) -seed $(SEED)

# make fuzz ONLY=amqp QUIET=10 CAP=60 runs some of the targets, briefly.
fuzz:
	.ci/fuzz.sh '$(ONLY)'

# The linter's cache names files by their full paths. Under -trimpath another checkout would be given
# this one's findings, and would look for their nolint comments here.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: export PATH := $(TOOLS)/lint/bin:$(TOOLS)/lint/node_modules/.bin:$(PATH)
lint:
	set -e; for module in $(MODULES); do (cd $$module && go mod tidy -diff && golangci-lint run ./...); done
	ruff check --no-cache interop bench sdk examples
	cd sdk/python && $(TOOLS)/sdk/python/bin/mypy --cache-dir $(CURDIR)/bin/mypy-cache waybill
	MYPYPATH=sdk/python $(TOOLS)/sdk/python/bin/mypy --config-file sdk/python/pyproject.toml --cache-dir bin/mypy-cache examples/shop/loyalty
	NODE_PATH=$(TOOLS)/lint/node_modules:$(SDK_MODULES) eslint --config .ci/eslint.config.cjs $$(git ls-files '*.js' '*.mjs' '*.cjs' '*.ts' '*.mts')
	$(SDK_MODULES)/.bin/tsc --project sdk/typescript --noEmit --typeRoots $(SDK_MODULES)/@types
	$(SDK_MODULES)/.bin/tsc --project .ci/tsconfig.examples.json --typeRoots $(SDK_MODULES)/@types
	shellcheck .ci/run $$(git ls-files '*.sh')

# make bench ONLY=peers, ONLY=growth or ONLY="client amqp" runs some of the comparisons.
bench: tools build
	cd bench && WAYBILL_BIN=$(CURDIR)/bin/waybill go run . -chart $(CURDIR)/bin/performance.svg $(ONLY)

dist:
	packaging/dist.sh
