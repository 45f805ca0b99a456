PORT ?= 8123
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
VENV := .tools/venv/bin

.PHONY: help build generate web run test test-typescript test-apps test-import test-mongo chaos fuzz-api compat bench bench-scale bench-features measure lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

build: ## Build bin/cairn
	CGO_ENABLED=0 go build -trimpath -ldflags "-X main.version=$(VERSION)" -o bin/cairn ./cmd/api

generate: ## Rewrite openapi/openapi.json from the handlers' annotations
	go -C openapi/generate run .

web: ## Rebuild the console into web/dist, which is committed
	@scripts/install web-modules
	npm --prefix web run build

run: build ## Serve the quickstart (PORT=8123)
	@[ -n "$$DATABASE_URI$$POSTGRES_URI$$POSTGRES_URI_CUSTOM$$DATABASE_URL" ] || scripts/install postgres
	bin/cairn dev --config examples/quickstart/langgraph.json --port $(PORT)

test: ## Run the Go tests and the end-to-end tests
	@scripts/install compiler
	scripts/with-services sh -c 'go test -race ./... && pytest e2e -n 3'

test-mongo: ## Run the end-to-end tests with the checkpoints in MongoDB
	CAIRN_TEST_BACKEND=mongo scripts/with-services sh -c 'pytest e2e -n 3 && pytest e2e/test_mongo.py -m long'

test-typescript: ## Run every end-to-end case on TypeScript, the long ones too
	scripts/with-services pytest e2e --ignore e2e/chaos -k 'js or typescript' -m 'long or not long' -n 2

test-apps: ## Run every case of custom routes, MCP and deepagents, the long ones too
	scripts/with-services pytest e2e/test_custom_routes.py e2e/test_mcp.py e2e/test_deep_agent.py -m 'long or not long' -s

test-import: ## Run every case of importing from another deployment, the long ones too
	scripts/with-services pytest e2e/test_import_database.py e2e/test_import_server.py -m 'long or not long'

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
	@scripts/install golangci-lint python node-modules worker-modules web-modules chat-modules
	.tools/bin/golangci-lint run
	cd openapi/generate && ../../.tools/bin/golangci-lint run && go run . -check
	scripts/lint-docker
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy --strict workers/python/cairn_worker
	@# One by one, because examples may share module names.
	for example in examples/*/; do \
		[ -z "$$(find "$$example" -name node_modules -prune -o -name "*.py" -print)" ] || $(VENV)/mypy --strict "$$example" || exit; \
	done
	npm --prefix e2e/js run lint
	npm --prefix web run lint
	npm --prefix examples/chat run lint
	npm --prefix workers/js run lint
