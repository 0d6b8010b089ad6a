# Every target sets up all that it needs in .venv. Only Python 3.11 or later and Rust are assumed.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
export VIRTUAL_ENV := $(VENV)
export PATH := $(VENV)/bin:$(PATH):$(HOME)/.cargo/bin
export UV_SYSTEM_CERTS := 1
# The tests start hundreds of processes, which would else each compile all that they import.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(VENV)/bin/uv pip install --quiet
RUN := $(VENV)/bin/python

PYTEST := $(RUN) -m pytest -q -n 2

.PHONY: demo test test-all lint docs figures bench quality kernels build tools

demo: build
	$(RUN) -m manyhot demo

test: build
	$(INSTALL) -r pyproject.toml --extra plot --extra tune --extra ray --group test
	$(PYTEST) -m "not slow"

# The Rust tests need a second build of everything.
test-all: test
	cargo test --quiet --locked
	$(PYTEST) -m slow

lint: tools
	$(INSTALL) -r pyproject.toml --group lint
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	# rustfmt does not follow the macros that declare these modules.
	cargo fmt --check -- src/loss/*.rs src/recommend/ranker/members/*.rs
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --quiet --locked --all-targets --features python -- -D warnings
	cargo clippy --quiet --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings

docs: tools
	$(INSTALL) --group docs
	$(RUN) -m mkdocs build --strict --quiet

# Every figure of the manual, in about three hours. The server's need wrk.
figures: build $(VENV)/peers
	$(INSTALL) -r pyproject.toml --extra ray
	$(RUN) benches/speed.py --chart docs/speed.png
	$(RUN) benches/speed.py --scaling
	$(RUN) benches/scale.py
	-$(RUN) benches/serving.py
	$(RUN) benches/quality.py
	$(RUN) benches/next_item.py
	$(RUN) benches/cluster.py

# As in: make bench ARGS="ffm top --size 0.1"
bench: build $(VENV)/peers
	$(RUN) benches/speed.py $(ARGS)

quality: build $(VENV)/peers
	$(RUN) benches/quality.py $(ARGS)

kernels: tools
	cargo bench --bench kernels

build: tools
	$(INSTALL) maturin
	$(VENV)/bin/maturin develop --quiet --release --uv

tools:
	@command -v cargo >/dev/null || { echo "cargo is missing: install Rust 1.89 or later from https://rustup.rs"; exit 1; }
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed; name it with PYTHON=")'
	@test -x $(VENV)/bin/uv || { $(PYTHON) -m venv $(VENV) && $(RUN) -m pip install --quiet --disable-pip-version-check uv; }

# One at a time, so that a peer that will not install costs only its own rows.
$(VENV)/peers: pyproject.toml | tools
	$(INSTALL) matplotlib pandas scikit-learn cmake setuptools wheel
	for peer in catboost datatable fastapi hpfrec implicit lightgbm polars 'uvicorn[standard]' vowpalwabbit; do $(INSTALL) $$peer || true; done
	CMAKE_POLICY_VERSION_MINIMUM=3.5 $(RUN) -m pip install --quiet --no-build-isolation xlearn==0.40a1 || true
	touch $@
