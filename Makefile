PORT ?= 8123
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
VENV := .tools/venv/bin
# Collecting less often and leaving out debug information takes a quarter off the time to compile.
RACE_TEST := GOGC=400 go test -race -gcflags=all=-dwarf=false

.PHONY: help build generate web run test test-suites test-all test-all-suites test-long test-mongo test-libraries chaos fuzz-api compat
.PHONY: measure bench bench-scale bench-features lint lint-go lint-python lint-js lint-docker

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

build: ## Build bin/cairn
	CGO_ENABLED=0 go build -trimpath -ldflags "-X github.com/cairn-server/cairn.version=$(VERSION)" -o bin/cairn ./cmd/cairn

generate: ## Rewrite openapi/openapi.json from the handlers' annotations, and the console's types from that
	go -C openapi/generate run .
	@# The types are not committed, and make lint generates them itself.
	[ ! -x web/node_modules/.bin/openapi-typescript ] || npm --prefix web run types

web: ## Rebuild the console into web/dist, which is committed
	@scripts/install web-modules
	npm --prefix web run build

run: build ## Serve the quickstart (PORT=8123)
	@[ -n "$$DATABASE_URI$$POSTGRES_URI$$POSTGRES_URI_CUSTOM$$DATABASE_URL" ] || scripts/install postgres
	bin/cairn dev --config examples/quickstart/langgraph.json --port $(PORT)

test: ## Run the Go tests, the engine suite, and each official SDK end to end
	@scripts/install compiler
	scripts/with-services --only postgres,python,worker-modules,node-modules $(MAKE) --no-print-directory test-suites

# make lint runs vet. By default the race detector sleeps for a second at the end of each package.
test-suites:
	GORACE=atexit_sleep_ms=0 $(RACE_TEST) -short -vet=off ./...
	pytest e2e -n 2 -m "sdk and not long"

test-all: ## Run what make test leaves out: MongoDB, Valkey, pgvector, the browser, chaos and outages
	@scripts/install compiler
	scripts/with-services $(MAKE) --no-print-directory test-all-suites

# These lines run what -short skips. The race detector would make the bulk tests ten times as slow.
# A package that uses -short and has no line of its own is run whole, so that no test is skipped by both targets.
BULK_TESTS := Conformance/(Bulk|MatchesModel)
SHORT_FILES = $(shell grep -rlF 'testing.Short()' --include='*_test.go' --exclude-dir=node_modules --exclude-dir=.tools .)
OTHER_SHORT_PACKAGES = $(filter-out ./checkpoints/mongo/ ./execution/events/ ./store/,$(sort $(dir $(SHORT_FILES))))
test-all-suites:
	$(RACE_TEST) -skip '$(BULK_TESTS)' ./checkpoints/mongo
	$(RACE_TEST) -skip '/^postgres$$' ./execution/events
	$(RACE_TEST) -run '^TestPgvector' ./store
	CGO_ENABLED=0 go test -trimpath -run '$(BULK_TESTS)' ./checkpoints/...
	$(if $(OTHER_SHORT_PACKAGES),$(RACE_TEST) $(OTHER_SHORT_PACKAGES))
	pytest e2e -n 4 -m "not sdk and not long"

test-long: ## Run the end-to-end tests that take too long for make test-all
	scripts/with-services pytest e2e -n 4 -m long --ignore e2e/chaos --ignore e2e/test_schemathesis.py

test-mongo: ## Run the end-to-end tests with the checkpoints in MongoDB
	CAIRN_TEST_BACKEND=mongo scripts/with-services pytest e2e -n 4

test-libraries: ## Run the engine suite on the oldest and the newest supported LangGraph
	scripts/with-services --only postgres scripts/test-libraries

chaos: ## Run the long fault tests
	scripts/with-services pytest e2e/chaos -m long -s

fuzz-api: ## Run Schemathesis at length (SEED=1 EXAMPLES=100)
	scripts/with-services pytest e2e/test_schemathesis.py -m long

measure:
	CGO_ENABLED=0 go build -trimpath -o bin/measure ./bench/measure

bench: ARGS ?= --publish
bench: measure ## Compare with the peers and rewrite docs/performance.md (ARGS=--help)
	PYTHONPATH=bench:e2e scripts/with-services python -m comparison $(ARGS)

bench-scale: ARGS ?= -k "not served"
bench-scale: measure ## Measure at ten times the usual size (ARGS="-k streams")
	scripts/with-services pytest -c e2e/pytest.ini bench/test_*_scale.py -m long -s $(ARGS)

bench-features: ## Time the console, a thread's copy and the TTL sweep
	scripts/with-services pytest -c e2e/pytest.ini bench/test_*_speed.py -m long -s $(ARGS)

compat: ## Compare Cairn's answers with those of the official dev servers
	scripts/with-services sh -c 'cd e2e && python -m compat $(ARGS)'

lint: ## Check the Go, Python and TypeScript source
	@$(MAKE) --no-print-directory -j 3 lint-go lint-python lint-js lint-docker

# With the flags of the build, whose compiled packages it then shares.
lint-go: export CGO_ENABLED := 0
lint-go: export GOFLAGS += -trimpath
# The linter spends a quarter of its time collecting garbage otherwise.
lint-go: export GOGC := 400
lint-go: export GOMEMLIMIT := 4GiB
lint-go:
	@scripts/install golangci-lint
	.tools/bin/golangci-lint run
	cd openapi/generate && ../../.tools/bin/golangci-lint run && go run . -check

lint-python:
	@scripts/install python
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy --strict engines/langgraph/python/cairn_worker
	@# One by one, because examples may share module names.
	for example in examples/*/; do \
		[ -z "$$(find "$$example" -name node_modules -prune -o -name "*.py" -print)" ] || $(VENV)/mypy --strict "$$example" || exit; \
	done

lint-js:
	@scripts/install node-modules worker-modules web-modules chat-modules
	npm --prefix e2e/js run lint
	npm --prefix web run lint
	npm --prefix examples/chat run lint
	npm --prefix engines/langgraph/js run lint

lint-docker:
	scripts/lint-docker
