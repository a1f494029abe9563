# Everything is built into build/, which is a prefix: build/bin/cokern finds the rest.

MAKEFLAGS += --no-builtin-rules --no-print-directory
CARGO_TARGET_DIR ?= target
export CARGO_TARGET_DIR
BACKENDS = cokern-block cokern-console cokern-net cokern-rng

.PHONY: all setup programs modules test-programs slow-test-programs lab-kernels virtiofsd
.PHONY: demo unit-tests test test-all lint clean
# Cargo and kbuild each use every core already.
.NOTPARALLEL:

all: virtiofsd modules programs

setup:
	@scripts/install-packages
	@$(MAKE) lab-kernels virtiofsd

lab-kernels:
	@scripts/fetch-kernels

virtiofsd:
	@scripts/fetch-virtiofsd

# The agent is static, as it is the only program in a guest's initramfs.
programs:
	cargo build --release --locked --bin cokern $(BACKENDS:%=--bin %)
	cargo rustc --release --locked --package cokern-agent --bin cokern-agent -- -C target-feature=+crt-static
	@install -CD -t build/bin "$(CARGO_TARGET_DIR)/release/cokern"
	@install -CD -t build/libexec/cokern $(addprefix "$(CARGO_TARGET_DIR)"/release/,cokern-agent $(BACKENDS))

modules: lab-kernels
	@scripts/build-modules host guest

test-programs: modules build/bench/kernel_ops
	@scripts/build-modules test example
	@scripts/fetch-debian-image
	@scripts/fetch-nfs

demo: setup all
	build/bin/cokern lab --timeout 600 -- examples/demo.sh

unit-tests: all test-programs
	cargo test --workspace --locked

test: setup unit-tests
	tests/run quick

slow-test-programs: modules deb bench-programs
	@scripts/install-packages slow-tests
	@scripts/fetch-debugger
	@scripts/fetch-clean-debian
	@scripts/fetch-kernels realtime
	@scripts/build-modules realtime

test-all: setup unit-tests slow-test-programs
	tests/run all
	tests/mutate-guard

lint: setup
	@scripts/install-packages lint
	@scripts/fetch-linters
	@scripts/lint

clean:
	rm -rf build "$(CARGO_TARGET_DIR)"

# The parts that are built in their own ways.
include $(wildcard mk/*.mk)
