PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/ready
	$(BIN)/python -m examples.flights

test: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# On Linux PyPI's torch brings gigabytes of CUDA libraries, so the CPU build's index comes first.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --retries 0 --extra-index-url https://download.pytorch.org/whl/cpu torch==2.13.0
	$(BIN)/pip install -q -e '.[numpyro,pyro,examples,dev]'
	touch $@
