# Targets install what they lack through scripts/need. PG_BIN picks a PostgreSQL.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c

VERSION ?= $(shell packaging/version)
COMMIT ?= $(shell git rev-parse --verify --quiet HEAD 2>/dev/null)
BIN ?= bin
DIST ?= dist
ARCHES ?= amd64 arm64
PACKAGES ?= ./...

with_postgresql := PG_BIN=$$(scripts/need postgresql); export PG_BIN
with_cluster := $(with_postgresql); etcd=$$(scripts/need etcd); scripts/need network; \
	export PATH="$$PATH:$${etcd%/*}:/usr/sbin:/sbin"

# Static, and the same wherever the checkout is.
portable := CGO_ENABLED=0 GOFLAGS="$${GOFLAGS:-} -trimpath -buildvcs=false"
# The agent keeps nearly all of its program in memory. Inlining is a tenth of that, so only the busy packages have it.
lean := -tags grpcnotrace,nethttpomithttp2 -gcflags=all=-l \
	$(foreach busy,runtime internal/... sync/... crypto/... ./internal/proxy/...,-gcflags=$(busy)=)
stamp := -X github.com/pgbaton/pgbaton/internal/version

.PHONY: build dist demo test test-dist test-k8s lint bench chaos sim clean

# gRPC's tracing brings in text/template, whose reflection makes the linker keep every exported method.
build:
	@$(portable) go build $(lean) -ldflags '-s -w $(stamp).release=$(VERSION) $(stamp).commit=$(COMMIT)' -o '$(BIN)/' ./cmd/...

dist:
	@$(portable) packaging/dist '$(DIST)' '$(VERSION)' $(ARCHES)

demo: build
	@$(with_postgresql); exec '$(BIN)/pgbaton' demo $(ARGS)

# The end-to-end tests run last and alone, since they fail clusters over against real deadlines.
test:
	@$(with_cluster); scripts/need companions; echo "Testing with $$PG_BIN"; \
	packages=$$(go list $(PACKAGES)); \
	awk '!/\/e2e(\/|$$)/' <<<"$$packages" | xargs -r go test $(ARGS); \
	awk '/\/e2e(\/|$$)/' <<<"$$packages" | xargs -r go test -count=1 -p 1 -parallel 3 -timeout 60m $(ARGS)

test-dist:
	@$(with_cluster); scripts/need packaging; $(portable) go test -tags dist -count=1 -timeout 20m -parallel 3 -run '^TestDist' ./e2e $(ARGS)

test-k8s:
	@$(with_postgresql); scripts/need kubernetes >/dev/null; \
	go test -tags kubernetes -count=1 -timeout 20m -v ./e2e/kube $(ARGS)

# The linter's cache holds paths, so one shared between checkouts reports another's findings.
lint:
	@linter=$$(scripts/need golangci-lint); GOLANGCI_LINT_CACHE=$(CURDIR)/.cache/lint "$$linter" run ./...
	@helm=$$(scripts/need helm); "$$helm" lint --strict charts/pgbaton --values e2e/kube/values.yaml

bench:
	@$(with_cluster); scripts/need companions; PATRONI=$$(scripts/need patroni); export PATRONI; go run ./e2e/bench $(ARGS)

chaos:
	@$(with_cluster); go run ./e2e/chaos $(ARGS)

sim:
	go run ./ha/sim/cmd/sim $(ARGS)

clean:
	rm -rf bin dist .cache
