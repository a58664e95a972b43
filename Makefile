PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-quick test-long lint

demo: .venv/for-demo
	$(BIN)/python -m examples.flights

test: .venv/for-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n logical --dist worksteal $(ARGS)

test-quick: .venv/for-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n logical --dist worksteal -m 'quick and not long' $(ARGS)

test-long: .venv/for-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n logical --dist worksteal -m long $(ARGS)

lint: .venv/for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/for-demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[numpyro,examples]'
	touch $@

.venv/for-tests: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[numpyro,pyro,examples,dev]'
	touch $@
