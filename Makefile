# Targets install what they lack through scripts/need. PG_BIN picks a PostgreSQL.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -X github.com/pgbaton/pgbaton/internal/version.release=$(VERSION)
PACKAGES ?= ./...

with_postgresql := PG_BIN=$$(scripts/need postgresql); export PG_BIN
with_cluster := $(with_postgresql); etcd=$$(scripts/need etcd); scripts/need network; \
	export PATH="$$PATH:$${etcd%/*}:/usr/sbin:/sbin"

.PHONY: build demo test test-k8s lint bench chaos sim clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '$(LDFLAGS)' -o bin/ ./cmd/pgbaton ./cmd/pgbatonctl

demo: build
	@$(with_postgresql); exec bin/pgbaton demo $(ARGS)

# The end-to-end tests run last and alone, since they fail clusters over against real deadlines.
test:
	@$(with_cluster); scripts/need companions; echo "Testing with $$PG_BIN"; \
	packages=$$(go list $(PACKAGES)); \
	awk '!/\/e2e(\/|$$)/' <<<"$$packages" | xargs -r go test $(ARGS); \
	awk '/\/e2e(\/|$$)/' <<<"$$packages" | xargs -r go test -count=1 -p 1 -parallel 3 -timeout 60m $(ARGS)

test-k8s:
	@$(with_cluster); KUBE_BIN=$$(scripts/need kubernetes); export KUBE_BIN; \
	go test -tags kubernetes -count=1 -timeout 20m ./e2e/kube/... $(ARGS)

# The linter's cache holds paths, so one shared between checkouts reports another's findings.
lint:
	@linter=$$(scripts/need golangci-lint); GOLANGCI_LINT_CACHE=$(CURDIR)/.cache/lint "$$linter" run ./...

bench:
	@$(with_cluster); PATRONI=$$(scripts/need patroni); export PATRONI; go run ./e2e/bench $(ARGS)

chaos:
	@$(with_cluster); go run ./e2e/chaos $(ARGS)

sim:
	go run ./ha/sim/cmd/sim $(ARGS)

clean:
	rm -rf bin dist .cache
