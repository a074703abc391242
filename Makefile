.PHONY: demo check test lint faults upgrade-test kubelet-test fuzz bench release
.PHONY: build test-tools lint-rust lint-rest rust-tests system-tests

# Cargo would otherwise look for the job server of a parallel make, which it is not given.
unexport MAKEFLAGS MFLAGS

# Builds Muster, runs a few real jobs on it, and stops it.
demo:
	scripts/setup.sh
	cargo build --locked
	scripts/demo.sh target/debug/muster

# The quick loop: the formatter, clippy, and every Rust test that needs no broker. Many tests wait for the disk, so
# there are more threads than cores.
check:
	scripts/setup.sh
	$(MAKE) lint-rust
	cargo test --locked --workspace -- --skip on_kafka --test-threads $$((2 * $$(nproc)))

# Installing tools and driving servers is mostly waiting. So each stage pairs such work with work that only computes,
# and `nice` keeps the latter from delaying a server that a test is timing.
test:
	scripts/setup.sh
	@echo "Each stage takes some minutes, and prints its output when it ends."
	$(MAKE) -j2 --output-sync=target build test-tools
	scripts/kafka.sh with $(MAKE) -j2 --output-sync=target system-tests rust-tests

# A test's broker lives for minutes, which does not repay Java's optimising compiler.
test upgrade-test: export MUSTER_KAFKA_JAVA_OPTIONS = -XX:TieredStopAtLevel=1 -XX:+UseSerialGC

build:
	cargo build --locked --workspace --all-targets

test-tools:
	scripts/setup.sh test

system-tests:
	target/venv/bin/pytest
	target/debug/muster-faults

rust-tests:
	nice -n 19 $(MAKE) lint-rust lint-rest
	nice -n 19 cargo test --locked --workspace

lint: build test-tools
	$(MAKE) lint-rust lint-rest

lint-rust:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings

lint-rest:
	target/cargo-deny/cargo-deny --locked check licenses sources
	target/venv/bin/ruff check
	target/venv/bin/ruff format --check
	target/venv/bin/mypy
	scripts/web.sh check
	javac -Xlint:all -Werror -cp "$$(scripts/kafka.sh classpath)" -d target/java \
		$(wildcard examples/kafka/*.java tests/support/*.java)
	test -z "$$(gofmt -l tests/support/sumdb | tee /dev/stderr)"
	cd tests/support/sumdb && go vet .
	shellcheck .ci/run scripts/*.sh examples/kafka/*.sh crates/executor/src/local/mpi/*.sh \
		tests/node/guest/init tests/node/guest/getent

# Rolls three replicas from the last release to this source under load, with a roll-back on the way.
upgrade-test: test-tools
	cargo build --locked
	released=$$(scripts/released.sh) && target/debug/muster-faults --upgrade-from "$$released"

# Runs jobs on a real kubelet, and the local executor on cgroups of version 2, in an emulated machine.
kubelet-test:
	scripts/setup.sh kubelet
	cargo build --locked
	scripts/node.sh with target/venv/bin/pytest -n 0 tests/node

# The fault tests, at length.
faults:
	scripts/setup.sh test
	cargo build --locked --release
	SEEDS=0..5000 scripts/kafka.sh with cargo test --locked --release --workspace --test simulation
	target/release/muster-faults --binary target/release/muster --rounds 10 --seed $$$$

# Ten minutes of libFuzzer on each parser, and on the fold.
fuzz:
	scripts/setup.sh
	scripts/fuzz.sh 600

# An archive that needs no Rust to install.
release:
	scripts/release.sh

# Muster's figures of docs/performance.md. It takes 80 to 120 minutes.
bench:
	scripts/setup.sh test
	cargo build --locked --release
	scripts/kafka.sh with scripts/bench.sh target/release/muster
