# PKGS narrows test, lint and vet, as in: make lint PKGS=./cpg/...
PKGS ?= ./...
# TESTFLAGS goes to go test, as in: make test TESTFLAGS='-v -run Join'
TESTFLAGS ?=
# BENCHFLAGS narrows bench, as in: make bench BENCHFLAGS='-run KiB compare'
BENCHFLAGS ?=
# soak spreads FAULTS over rounds, CLUSTERS of them at a time. SEED is random if empty.
FAULTS ?= 500
CLUSTERS ?= 3
SEED ?= $(COROSYNC_TEST_SEED)
# FUZZTIME is how long fuzz runs each target.
FUZZTIME ?= 2m
# RELEASE is the commit that test-upgrade upgrades from.
RELEASE ?= 9671314

# These tests are long searches through models. They meet no daemon, so the runs on other
# transports and daemons skip them.
export MODEL_TESTS := TestRandomSchedules|TestRandomSingleFaults|TestRandomRollbacks

PLATFORMS := linux/arm64 linux/386 linux/s390x darwin/arm64

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/go-corosync
LINT_VERSION := v2.12.2
LINT_DIR := $(CACHE)/golangci-lint-$(LINT_VERSION)

NFPM_VERSION := v2.46.3
NFPM_DIR := $(CACHE)/nfpm-$(NFPM_VERSION)

APIDIFF := go run golang.org/x/exp/cmd/apidiff@v0.0.0-20250620022241-b7579e27df2b -m
API_RECORD := internal/e2e/repocheck/api.export
MODULE := github.com/go-corosync/corosync
# PEERS is a module of its own, which lint and vet include unless PKGS narrows them.
PEERS := internal/bench/peers
WHOLE = $(filter ./...,$(PKGS))
# REPLICA is a module of its own too. PKGS can name its packages, as in: PKGS=./cpg/replica/...
REPLICA := cpg/replica
REPLICA_API_RECORD := internal/e2e/repocheck/api-replica.export
ROOT_PKGS = $(filter-out ./$(REPLICA)%,$(PKGS))
REPLICA_PKGS = $(or $(WHOLE),$(patsubst ./$(REPLICA)%,.%,$(filter ./$(REPLICA)%,$(PKGS))))
# both runs a command on the packages of each module, and fails if either has.
both = { status=0; $(if $(ROOT_PKGS),$(1) $(ROOT_PKGS) || status=1;) \
	$(if $(REPLICA_PKGS),(cd $(REPLICA) && $(1) $(REPLICA_PKGS)) || status=1;) [ $$status = 0 ]; }

CLUSTER_PACKAGES := corosync iproute2
TEST_PACKAGES = $(CLUSTER_PACKAGES) corosync-qdevice corosync-qnetd gcc libc6-dev libcpg-dev musl-tools \
	resource-agents fence-agents systemd dbus-daemon groff-base curl python3 prometheus \
	$(if $(filter amd64,$(shell go env GOHOSTARCH)),gcc-multilib)

.PHONY: quick test test-socket test-upgrade test-watchdog test-versions soak soak-locks soak-failover soak-replica fuzz demo bench bench-peers lint vet cross api api-check api-break

# Both modules run at once, and many tests at a time, since the slowest ones wait. QUICK_FIRST waits
# longest, and QUICK_OMITS has next to no tests that do without corosync.
QUICK = -short -p 8 -parallel 16 -skip 'Install|$(MODEL_TESTS)' $(TESTFLAGS)
QUICK_FIRST := ./cpg/lock ./examples/lockd
QUICK_OMITS := ipctest|conformance|deploy|locks|cpeer|qdevice|manual|examples/(clusterinfo|demo|failover|publish|quorumwatch|subscribe)
.PHONY: quick-root quick-replica
quick:
	@$(MAKE) --no-print-directory -k -j2 quick-root quick-replica

quick-root:
	go test $(QUICK) $(QUICK_FIRST) $$(go list ./... | grep -Ev '/($(QUICK_OMITS))$$')

quick-replica:
	go -C $(REPLICA) test $(QUICK) ./...

# The results depend on the installed daemon, which go test's cache cannot see.
# The tests mostly wait, so more packages run at once than a small machine has cores.
# The packages named schedules and policy run each model on one goroutine, so the race detector would
# only slow them down. They run last, where they take no time from a daemon.
test: GO_TEST := go test -count=1 -p 3 -timeout=15m
test:
	@sh .ci/install-packages $(TEST_PACKAGES)
	run() { all=$$(go list "$$@") || return; failed=0; \
		if some=$$(echo "$$all" | grep -Ev '/(schedules|policy)$$'); then $(GO_TEST) -race $(TESTFLAGS) $$some || failed=1; fi; \
		if some=$$(echo "$$all" | grep -E '/(schedules|policy)$$'); then $(GO_TEST) $(TESTFLAGS) $$some || failed=1; fi; \
		return $$failed; }; $(call both,run)

SOAK = -count=1 -timeout=0 -v -parallel $(CLUSTERS)
SOAK_PACKAGES := $(CLUSTER_PACKAGES) corosync-qdevice corosync-qnetd gcc libc6-dev
soak soak-locks soak-failover soak-replica: export COROSYNC_TEST_SEED := $(SEED)

soak:
	@sh .ci/install-packages $(SOAK_PACKAGES)
	go test $(SOAK) -run '^TestSoak' -race ./internal/e2e/soak -faults $(FAULTS)
	go test $(SOAK) -run '^TestSoak' -race -p 1 ./cpg/view ./examples/lockd ./internal/e2e/locks -faults $$(($(FAULTS) / 10 + 1))
	go test -count=1 -timeout=0 -run Random ./cpg/view ./cpg/lock/internal/schedules -schedules $$(($(FAULTS) * 5))
	$(MAKE) soak-locks soak-failover soak-replica

# Without the race detector these rounds mostly wait, so eight fit on two cores.
soak-locks: CLUSTERS = 8
soak-locks:
	@sh .ci/install-packages $(SOAK_PACKAGES)
	go test $(SOAK) -run TestSoak/zero ./internal/e2e/locks -faults $$(($(FAULTS) * 2))
	go test $(SOAK) -run TestSoak/guards ./internal/e2e/locks -faults $(FAULTS)

# It mounts ext4, and so needs root. Each of its five kinds of cluster gets a fifth of the faults.
soak-failover: FAULTS = 300
soak-failover: CLUSTERS = 4
soak-failover:
	@sh .ci/install-packages $(SOAK_PACKAGES) resource-agents redis-server e2fsprogs psmisc
	go test $(SOAK) -run '^TestSoak' -tags soak ./examples/failover -faults $$((($(FAULTS) + 4) / 5))

soak-replica:
	@sh .ci/install-packages $(SOAK_PACKAGES)
	go -C $(REPLICA) test $(SOAK) -run '^TestSoak' -race -tags soak ./internal/e2e -faults $$(($(FAULTS) / 10 + 1))
	go -C $(REPLICA) test -count=1 -timeout=0 ./internal/schedules -schedules $$(($(FAULTS) * 5))
	go -C $(REPLICA) test -timeout=0 -run '^$$' -bench . -benchtime 1x ./internal/e2e

test-socket:
	COROSYNC_TEST_TRANSPORT=socket $(MAKE) test PKGS='./cpg ./cpg/view ./cpg/lock ./cpg/replica/internal/e2e ./quorum/... ./cfg/... ./ipc' \
		TESTFLAGS="-skip '$(MODEL_TESTS)' $(TESTFLAGS)"

# These tests need the git history.
test-upgrade:
	@sh .ci/install-packages $(CLUSTER_PACKAGES)
	go test -race -count=1 -timeout=15m -tags upgrade ./internal/e2e/upgrade -release $(RELEASE) $(TESTFLAGS)
	go test -count=1 -run ReplicaInstalls ./internal/e2e/repocheck -history

test-watchdog:
	@sh .ci/install-packages qemu-system-x86 cpio
	.ci/test-watchdog

.PHONY: package test-package

# ARCHES narrows it, and VERSION replaces the version, as in: make package ARCHES=amd64 VERSION=v1.2.3
package: $(NFPM_DIR)/nfpm
	NFPM=$< packaging/build dist

$(NFPM_DIR)/nfpm:
	GOBIN=$(NFPM_DIR) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# It needs root.
test-package: $(NFPM_DIR)/nfpm
	@sh .ci/install-packages $(CLUSTER_PACKAGES) qemu-system-x86 debootstrap
	NFPM=$< .ci/test-package $(TESTFLAGS)

# VERSIONS narrows it, as in: make test-versions VERSIONS='3.1.2 s390x'
test-versions:
	@sh .ci/install-packages $(TEST_PACKAGES)
	PKGS='$(filter-out ./...,$(PKGS))' .ci/test-versions $(VERSIONS)

fuzz:
	@set -e; dirs=$$($(call both,go list -f '{{.Dir}}')); for dir in $$dirs; do \
		for target in $$(go -C $$dir test -list '^Fuzz' | grep '^Fuzz'); do \
			go -C $$dir test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x; \
		done; \
	done

demo:
	@sh .ci/install-packages $(CLUSTER_PACKAGES)
	go build -o $(CACHE)/demo/ ./examples/failover
	PATH="$(CACHE)/demo:$$PATH" go run ./examples/demo

bench:
	@sh .ci/install-packages $(CLUSTER_PACKAGES) gcc libc6-dev libcpg-dev
	go run ./internal/bench $(BENCHFLAGS)

bench-peers:
	@sh .ci/install-packages $(CLUSTER_PACKAGES)
	go -C $(PEERS) run . $(BENCHFLAGS)

# The linter's cache finds its entries by content, but they hold paths. An entry from another
# checkout would be reported without this one's exclusions, so each has a cache of its own.
lint: export GOLANGCI_LINT_CACHE = $(LINT_DIR)/cache-$(firstword $(shell pwd -P | cksum))
lint: $(LINT_DIR)/golangci-lint
	$(call both,$< run)
	$(if $(WHOLE),cd $(PEERS) && $< run)

$(LINT_DIR)/golangci-lint:
	GOBIN=$(LINT_DIR) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

API_BREAKS = $(APIDIFF) -incompatible $(API_RECORD) $(MODULE) && \
	(cd $(REPLICA) && $(APIDIFF) -incompatible $(CURDIR)/$(REPLICA_API_RECORD) $(MODULE)/$(REPLICA))
API_WRITE = export GOFLAGS=-trimpath && $(APIDIFF) -w $(API_RECORD) $(MODULE) && \
	cd $(REPLICA) && $(APIDIFF) -w $(CURDIR)/$(REPLICA_API_RECORD) $(MODULE)/$(REPLICA)

# api-check fails on a change that could break a program. api records additions.
api-check:
	@set -e; breaks=$$($(API_BREAKS)); \
	if [ -n "$$breaks" ]; then echo "incompatible changes to the API:"; echo "$$breaks"; \
		echo "If they are deliberate, give the upgrade step in CHANGELOG.md, and run: make api-break"; exit 1; fi

api: api-check
	$(API_WRITE)

# api-break lists the incompatible changes, and records the API with them.
api-break:
	@$(API_BREAKS)
	$(API_WRITE)

vet:
	$(call both,go vet)
	$(if $(WHOLE),go -C $(PEERS) vet)

# Only another word size or system can change what vet finds. Nothing that is built here
# runs, so optimizing it would only take time. The commands, whose libraries take the longest,
# are built for the other platform of the packages, and for one other system.
cross: LIBRARY = $$(go list ./... | grep -Ev '/(examples|packaging)(/|$$)')
cross: export GOFLAGS := '-gcflags=all=-N -l -dwarf=false'
cross:
	@set -e; for platform in $(PLATFORMS); do \
		echo "build for $$platform"; \
		export CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		case $$platform in \
		linux/386) go vet $(LIBRARY); go -C $(REPLICA) vet ./... ;; \
		linux/s390x) go build $(LIBRARY); go -C $(REPLICA) build ./... ;; \
		darwin/*) $(call both,go vet) ;; \
		*) $(call both,go build -o /dev/null) ;; \
		esac; \
	done
