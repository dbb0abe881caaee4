PREFIX ?= /usr/local
UNITS ?= $(PREFIX)/lib/systemd/system
# Runs only the tests, or the benchmarks, with this in their name.
FILTER ?=

CARGO_FLAGS := --release --workspace --locked
PROGRAMS := target/release/pathwarden target/release/pathctl
LIBRARY := target/release/libpathwarden_client.so
MANUALS := target/release/pathwarden-manuals
C_SOURCES = $(shell find bpf client tests xdp -name '*.[ch]')
SCRIPTS = .ci/run $(addprefix packaging/,prerequisites make-deb debian/prerm debian/postrm) $(shell find tests/guest -maxdepth 1 -type f) tests/kernel/fleet/cluster.sh

.PHONY: build demo test host-tests kernel-tests soak bench picture lint format install install-client deb image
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
	@packaging/prerequisites guest test package
	cargo test $(CARGO_FLAGS) -- $(FILTER)

kernel-tests: build
	@packaging/prerequisites guest test package
	cargo test $(CARGO_FLAGS) --test kernel --config 'target."cfg(all())".runner="tests/guest/run-tests"' -- $(FILTER)

soak: build
	cargo install --quiet --locked --force --git file://$(CURDIR) --root target/installed pathwarden pathctl
	target/installed/bin/pathctl check policies/examples/service-beside-batch.toml
	tests/guest/boot --cpus 1 bash -ec 'cd target/installed/bin; ./pathwarden & until ./pathctl status; do sleep 1; done; ./pathctl run cpu.reserve=0.1 -- true'
	SOAK=1 RUSTFLAGS="-C overflow-checks" cargo test $(CARGO_FLAGS) --target-dir target/checked --test fuzz
	@packaging/prerequisites image
	SOAK=1 LIMIT=7200 $(MAKE) kernel-tests

bench: build
	@packaging/prerequisites guest test bench
	@tests/guest/run-benchmarks $(FILTER)

picture: build
	@packaging/prerequisites guest
	tests/guest/boot --cpus 1 --instructions target/release/picture >docs/case-study.svg

lint:
	@packaging/prerequisites build lint
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets --test kernel -- --deny warnings
	clang-format-22 --dry-run --Werror $(C_SOURCES)
	shellcheck $(SCRIPTS)

format:
	cargo fmt --all
	clang-format-22 -i $(C_SOURCES)

# These are built only if they are missing, so that `sudo make install` does not run Cargo as root.
$(PROGRAMS) $(LIBRARY) $(MANUALS):
	$(MAKE) build

install: $(PROGRAMS) $(MANUALS)
	install -D --target-directory $(DESTDIR)$(PREFIX)/bin $(PROGRAMS)
	install -d $(DESTDIR)$(UNITS) $(DESTDIR)/etc/pathwarden
	sed 's|/usr/local|$(PREFIX)|' packaging/pathwarden.service >$(DESTDIR)$(UNITS)/pathwarden.service
	test -e $(DESTDIR)/etc/pathwarden/pathwarden.toml || install -m 644 packaging/pathwarden.toml $(DESTDIR)/etc/pathwarden
	install -D -m 644 --target-directory $(DESTDIR)$(PREFIX)/share/pathwarden packaging/monitoring/alerts.yml packaging/monitoring/dashboard.json
	$(MANUALS) $(DESTDIR)$(PREFIX)/share

install-client: $(LIBRARY)
	install -D -m 644 --target-directory $(DESTDIR)$(PREFIX)/lib $(LIBRARY)
	install -D -m 644 --target-directory $(DESTDIR)$(PREFIX)/include client/include/pathwarden.h

deb: build
	@packaging/prerequisites package
	@rm -rf target/deb
	@packaging/make-deb target/deb

image: deb
	@packaging/prerequisites image
	buildah build --tag pathwarden --file packaging/kubernetes/Containerfile target/deb
