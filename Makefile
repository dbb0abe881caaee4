PREFIX ?= /usr/local
# Runs only the tests, or the benchmarks, with this in their name.
FILTER ?=

CARGO_FLAGS := --release --workspace --locked
PROGRAMS := target/release/pathwarden target/release/pathctl
C_SOURCES = $(shell find bpf tests xdp -name '*.[ch]')
SCRIPTS = .ci/run packaging/prerequisites $(wildcard tests/guest/*)

.PHONY: build demo test host-tests kernel-tests soak bench lint format install
.NOTPARALLEL:

build:
	@packaging/prerequisites build
	cargo build $(CARGO_FLAGS)

demo: build
	@packaging/prerequisites guest
	@echo "Booting a stock Debian kernel under QEMU"
	@tests/guest/boot --cpus 1 --instructions target/release/demo

test: host-tests kernel-tests

host-tests: build
	cargo test $(CARGO_FLAGS) -- $(FILTER)

kernel-tests: build
	@packaging/prerequisites guest test
	cargo test $(CARGO_FLAGS) --test kernel --config 'target."cfg(all())".runner="tests/guest/run-tests"' -- $(FILTER)

soak:
	SOAK=1 LIMIT=7200 $(MAKE) kernel-tests

bench: build
	@packaging/prerequisites guest test bench
	@tests/guest/run-benchmarks $(FILTER)

lint:
	@packaging/prerequisites build lint
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets --test kernel -- --deny warnings
	clang-format-19 --dry-run --Werror $(C_SOURCES)
	shellcheck $(SCRIPTS)

format:
	cargo fmt --all
	clang-format-19 -i $(C_SOURCES)

# These are built only if they are missing, so that `sudo make install` does not run Cargo as root.
$(PROGRAMS):
	$(MAKE) build

install: $(PROGRAMS)
	install -D --target-directory $(DESTDIR)$(PREFIX)/bin $(PROGRAMS)
	install -d $(DESTDIR)$(PREFIX)/lib/systemd/system $(DESTDIR)/etc/pathwarden
	sed 's|/usr/local|$(PREFIX)|' packaging/pathwarden.service >$(DESTDIR)$(PREFIX)/lib/systemd/system/pathwarden.service
