.PHONY: demo test lint faults fuzz bench release

# Builds Muster, runs a few real jobs on it, and stops it.
demo:
	scripts/setup.sh
	cargo build --locked
	scripts/demo.sh target/debug/muster

test: lint
	cargo build --locked
	scripts/kafka.sh with sh -c 'cargo test --locked --workspace && target/venv/bin/pytest'
	target/debug/muster-faults

lint:
	scripts/setup.sh test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	target/cargo-deny/cargo-deny --locked check licenses sources
	target/venv/bin/ruff check
	target/venv/bin/ruff format --check
	target/venv/bin/mypy
	scripts/web.sh check
	shellcheck .ci/run scripts/*.sh examples/kafka/*.sh executor/src/local/mpi/*.sh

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
