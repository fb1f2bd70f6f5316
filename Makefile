PYTHON ?= python3
BIN = .venv/bin
# Small matrix products gain nothing from threads, and the tests run one process on each core.
ONE_THREAD = OMP_NUM_THREADS=1
SHELL = bash
# Without cached bytecode, every process spends seconds compiling torch.
unexport PYTHONDONTWRITEBYTECODE
# `$(call timed,stage,command)` runs a command and prints its wall-clock time.
timed = @TIMEFORMAT="[$(1): %0R s]"; time $(2)

.PHONY: demo test docs docs-full benchmarks

demo: .venv-demo/installed
	.venv-demo/bin/python vignettes/demo.py

test: .venv/installed
	$(call timed,ruff,($(BIN)/ruff check . && $(BIN)/ruff format --check .))
	$(call timed,mypy,$(BIN)/mypy)
	$(call timed,imports,$(BIN)/lint-imports --no-cache --no-logo)
	$(call timed,pytest,$(ONE_THREAD) $(BIN)/pytest -q -n auto --dist worksteal --durations=15)

docs: .venv/installed
	$(BIN)/sphinx-build -q -W --keep-going docs build/html

docs-full: .venv/installed
	$(BIN)/uv pip install -q --python $(BIN)/python -e ".[docs-full]"
	DEPSTAT_FULL=1 $(BIN)/sphinx-build -q -E -W --keep-going docs build/html

benchmarks: .venv/installed
	$(BIN)/uv pip install -q --python $(BIN)/python -e ".[bench]"
	for name in speed real_tables correlations shape_labels interfaces audits repair frontier fairness representations embeddings \
		rows_needed power effect \
		tail screens level "level conditional" conditional designs real_data limits; do \
		$(ONE_THREAD) $(BIN)/python -m benchmarks.$$name || exit 1; done

.venv/installed: PACKAGE = .[dev]
.venv-demo/installed: PACKAGE = .
# uv installs torch in a quarter of pip's time.
.venv/installed .venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q uv
	$(call timed,install,$(@D)/bin/uv pip install -q --python $(@D)/bin/python -e "$(PACKAGE)")
	touch $@
