# Needs Rust, a C compiler, and Python 3.11 or later. Everything else is installed into .venv.

PYTHON ?= python3
BIN := .venv/bin
# Builds with and without maturin then agree on the interpreter, and do not undo each other.
export PYO3_PYTHON := $(abspath $(BIN)/python)

.PHONY: demo test lint bench lib package header

demo: package
	$(BIN)/python examples/demo.py

test: package lib
	cargo test --locked --workspace --exclude tickgate-py --exclude tickgate-bench
	$(BIN)/pytest -q

lint: $(BIN)/maturin
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps -p tickgate-core -p tickgate
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	cargo test --locked -p tickgate-ffi --test header

bench: package lib
	cargo run --locked --release -p tickgate-bench
	$(CC) -O2 -Iinclude benches/bench.c target/release/libtickgate.a -lm -o target/bench-c
	target/bench-c benches/policy.toml
	$(BIN)/python benches/bench.py

# target/release/libtickgate.a and .so, for include/tickgate.h.
lib:
	cargo build --locked --release -p tickgate-ffi

# The Python package, installed into .venv.
package: $(BIN)/maturin
	rm -rf target/wheel
	$(BIN)/maturin build --locked --release --interpreter $(PYO3_PYTHON) --out target/wheel
	$(BIN)/pip install --quiet --force-reinstall --no-deps target/wheel/*.whl

header:
	WRITE_HEADER=1 cargo test -p tickgate-ffi --test header

$(BIN)/maturin: requirements-dev.txt benches/requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(addprefix -r ,$^)
	touch $@
