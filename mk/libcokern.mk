# libcokern for C and for Python. Rust programs depend on crates/libcokern.

LIBCOKERN_SONAME = libcokern.so.1
LIBCOKERN_STATIC = build/include/cokern.h build/lib/libcokern.a
LIBCOKERN_CFLAGS = -O2 -Wall -Wextra -Werror -Ibuild/include
PYTHON_PACKAGE = build/lib/python/cokern

.PHONY: libcokern python-package library-tests

all: libcokern python-package

libcokern: build/lib/pkgconfig/cokern.pc
	cargo build --release --locked --package cokern-capi
	@install -CD -m 644 -t build/include crates/capi/include/cokern.h
	@install -CD -m 644 -t build/lib "$(CARGO_TARGET_DIR)/release/libcokern.a"
	@install -C "$(CARGO_TARGET_DIR)/release/libcokern.so" build/lib/$(LIBCOKERN_SONAME)
	@ln -sf $(LIBCOKERN_SONAME) build/lib/libcokern.so

# Only cargo knows whether these are up to date.
$(LIBCOKERN_STATIC): libcokern ;

build/lib/pkgconfig/cokern.pc: crates/capi/cokern.pc.in Cargo.toml
	@mkdir -p $(@D)
	@sed "s/@VERSION@/$$(sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)/" $< >$@

# For PYTHONPATH=build/lib/python. `pip install ./python` builds the same for any other Python.
python-package: $(PYTHON_PACKAGE)/_native.abi3.so
	@install -CD -m 644 -t $(PYTHON_PACKAGE) $(wildcard python/cokern/*.py python/cokern/*.pyi python/cokern/py.typed)
	@install -CD -m 644 -t $(PYTHON_PACKAGE)/dask $(wildcard python/cokern/dask/*.py)

$(PYTHON_PACKAGE)/_native.abi3.so: $(wildcard python/native/*) $(LIBCOKERN_STATIC)
	@mkdir -p $(@D)
	$(CC) $(LIBCOKERN_CFLAGS) $$(pkg-config --cflags python3) -shared -fPIC -fvisibility=hidden \
		-Wl,--gc-sections,--exclude-libs,ALL,--strip-debug -o $@ $(filter %.c %.a,$^)

test-programs: build/test/library-peer

build/test/library-peer: tests/library/peer.c $(LIBCOKERN_STATIC)
	@mkdir -p $(@D)
	$(CC) $(LIBCOKERN_CFLAGS) -o $@ $< -Lbuild/lib -lcokern -Wl,-rpath,'$$ORIGIN/../lib'

slow-test-programs: build/test/dask

build/test/dask: python/pyproject.toml $(wildcard python/cokern/*.py python/cokern/dask/*.py) $(LIBCOKERN_STATIC)
	@rm -rf $@
	/usr/bin/python3 -m pip install --quiet --root-user-action=ignore --target $@ './python[dask]'

unit-tests: library-tests

# From C and Python, between processes of this kernel.
library-tests: programs python-package build/test/library-peer
	PATH="$(CURDIR)/build/bin:$$PATH" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		/usr/bin/python3 -m pytest -q --tb=short tests/library
