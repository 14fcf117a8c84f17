# `make run` and `make test` need only Python 3.11 or later; each sets up .venv itself.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Arguments for pytest, as in: make test ARGS="-k div"
ARGS ?=
# The tests start hundreds of interpreters, and without bytecode each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test twins test-gpu lint gate baseline

run: $(VENV)/has-report
	$(BIN)/lastbit validate
	$(BIN)/lastbit check div add div_approx scatter
	$(BIN)/lastbit bench div add div_approx scatter --dtype bf16,f32 --output new --rounds 2

test: $(VENV)/has-test
	$(BIN)/pytest -n auto --dist worksteal --ignore-glob "tests/*twins.py" $(ARGS)

SEEDS ?= 1

twins: $(VENV)/has-test
	$(BIN)/pytest -n auto --dist worksteal tests/test_*twins.py --seeds $(SEEDS) $(ARGS)

test-gpu: $(VENV)/has-test $(VENV)/has-cuda
	LASTBIT_NEED_GPU=1 $(BIN)/pytest -n 4 -m gpu $(ARGS)

# mypy takes the package's name from its folder's, so it runs beside a link of that name.
lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd "$$(mktemp -d)" && ln -s "$(CURDIR)" lastbit && "$(abspath $(BIN))/mypy" \
		--config-file lastbit/pyproject.toml lastbit/*.py lastbit/core lastbit/engine lastbit/oracles \
		lastbit/checks lastbit/cli

GATE := check add div exp gelu scatter softmax --dtype bfloat16,float32,float64 --baseline .ci/baseline.json

gate: $(VENV)/has-report
	$(BIN)/lastbit $(GATE)

baseline: $(VENV)/has-report
	$(BIN)/lastbit $(GATE) --update-baseline

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
