# The benchmarks. ON=host measures this machine, and ROWS chooses some.

ON = lab
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)
BENCH_CFLAGS = -O2 -Wall -Werror
BENCH_STATIC = $(CC) $(BENCH_CFLAGS) -Wextra -D_GNU_SOURCE -static

.PHONY: bench bench-programs

bench: setup all bench-programs
	$(if $(filter host,$(ON)),$(AS_ROOT) bench/run,bench/run --profile) --on=$(ON) $(ROWS)

bench-programs: modules $(addprefix build/bench/,kernel_ops link_stream memory_load marker inject_once.so profile.so)
	@scripts/install-packages bench
	@scripts/fetch-workloads
	@scripts/build-modules bench
	cargo build --release --locked --manifest-path bench/trips/Cargo.toml
	@install -CD -t build/bench "$(CARGO_TARGET_DIR)/release/round-trips"

build/bench/kernel_ops: $(wildcard bench/kernel_ops/*.[ch])
	@mkdir -p $(@D)
	$(BENCH_STATIC) -o $@ $(filter %.c,$^)

build/bench/%: bench/programs/%.c
	@mkdir -p $(@D)
	$(BENCH_STATIC) -o $@ $<

build/bench/marker: bench/qemu/marker.c bench/qemu/marker.h
	@mkdir -p $(@D)
	$(CC) $(BENCH_CFLAGS) -static -o $@ $<

build/bench/%.so: bench/qemu/%.c $(wildcard bench/qemu/*.h)
	@mkdir -p $(@D)
	$(CC) $(BENCH_CFLAGS) -shared -fPIC -o $@ $<
