# `make image` and `make test` install what they lack, and say so.

CARGO_TARGET_DIR ?= target
KBAKE_TEST_TOOLS ?= $(abspath $(CARGO_TARGET_DIR))/tools
export CARGO_TARGET_DIR KBAKE_TEST_TOOLS

PACKED := $(KBAKE_TEST_TOOLS)/kubernetes-server-linux-amd64.tar.gz
IMAGES := $(KBAKE_TEST_TOOLS)/images-kubernetes
RELEASED := $(KBAKE_TEST_TOOLS)/kbake-0.2.0
ARM64 := $(KBAKE_TEST_TOOLS)/arm64
KUBERNETES ?= $(if $(shell command -v micromamba),$(PACKED),stable)

LISTS := $(basename $(notdir $(wildcard tests/needs/*.txt)))
SCRIPTS = $(shell grep -rlE '^(.!/bin/(ba)?sh|. shellcheck shell)' .ci helm-plugin overlays/data scripts tests --exclude='*.rs')
PYTHON = $(shell find overlays/data scripts tests -name '*.py')
LINTERS := $(KBAKE_TEST_TOOLS)/base/venv/bin
# TESTS= takes filters, such as `amis::` or `--skip installs::`.
CARGO_TEST := cargo test --workspace --locked --no-fail-fast
TEST := $(CARGO_TEST) -- $(TESTS)
# The tests that read this folder are shown as ignored, and are run apart where it is there.
SHARED_DATA := $(wildcard ../shared/data)
TEST_SHARED_DATA := $(if $(TESTS),,$(if $(SHARED_DATA),$(TEST) --ignored on_shared_data))

.PHONY: image dist test test-quick test-full lint bench test-tools

## Bakes a trixie node into out/. KUBERNETES= takes what --kubernetes does.
# A bake's time is dpkg's and the optimised dependencies', so a release build would only add minutes.
image: $(filter $(PACKED),$(KUBERNETES))
	tests/setup build
	cargo run --locked --no-default-features -- image --kubernetes '$(KUBERNETES)'

## Packs a static kbake with its man pages and completions into target/dist. ARCH=arm64 is for such a host.
dist:
	tests/setup build manual
	scripts/dist

## The lints and the tests, with real bakes and boots.
# The integration tests run last, so that the end of the output shows why one has failed.
test: lint test-tools
	$(CARGO_TEST) --lib --bins -- $(TESTS)
	$(CARGO_TEST) --doc -- $(TESTS)
	$(TEST_SHARED_DATA)
	$(CARGO_TEST) --test kbake -- $(TESTS)

## Only the tests that need no bake and no server of another maker.
test-quick:
	tests/setup build addons helm-3 helm-4 images kubernetes manual releases
	$(TEST) --skip bakes:: --skip servers::

## All that `make test` runs, and the slowest tests too.
test-full: lint test-tools $(RELEASED) $(IMAGES)-newest $(ARM64)-kubernetes $(ARM64)-rust
	tests/setup full-arm64
	$(TEST) --include-ignored $(if $(SHARED_DATA),,--skip on_shared_data)
	cargo test --locked --no-default-features --test kbake a_build_without_aws
	for cloud in aws azure gce openstack; do \
		cargo clippy --locked --no-default-features --features $$cloud -- --deny warnings || exit; \
	done
	cargo check --quiet --manifest-path fuzz/Cargo.toml

lint:
	tests/setup build base
	cargo fmt --all --check
	cargo clippy --workspace --locked --all-targets -- --deny warnings
	cargo clippy --locked --no-default-features -- --deny warnings
	shellcheck --external-sources --source-path=SCRIPTDIR $(SCRIPTS)
	python3 -B -m doctest scripts/import_circles.py
	scripts/import_circles.py src $(wildcard */src)
	$(LINTERS)/ruff check --no-cache $(PYTHON)
	$(LINTERS)/ruff format --no-cache --check $(PYTHON)
	$(LINTERS)/mypy --strict --cache-dir=$(CARGO_TARGET_DIR)/mypy $(PYTHON)

## kbake beside its peers. ONLY= names one benchmark.
bench: $(PACKED) $(IMAGES) $(RELEASED)
	tests/setup $(filter-out full-% %-newest,$(LISTS))
	cargo bench --locked --bench peers -- $(ONLY)

test-tools: $(PACKED) $(IMAGES)
	tests/setup $(filter-out bench-% full-% %-newest,$(LISTS))

$(PACKED): tests/fetch-kubernetes
	tests/fetch-kubernetes $@

$(KBAKE_TEST_TOOLS)/images-%: tests/pack-images tests/needs/%.txt manifests/addons/dns.yaml.in
	tests/pack-images $* $@

$(RELEASED): | $(PACKED)
	tests/build-released $@

$(ARM64)-kubernetes: tests/build-arm64-kubernetes
	tests/build-arm64-kubernetes $@

$(ARM64)-rust: tests/fetch-arm64-rust
	tests/fetch-arm64-rust $@
