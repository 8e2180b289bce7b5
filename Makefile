PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test sql-engines lint docs benchmarks

demo: $(VENV)/.installed
	$(BIN)/winnable demo --out demo

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# fakesnow needs an older sqlglot, so the stand-ins have an environment of their own.
sql-engines: | $(BIN)/python
	$(PYTHON) -m venv $(VENV)/engines
	grep -iE '^(numpy|scipy|pandas|pyarrow|numba|scikit-learn|duckdb)==' constraints.txt > $(VENV)/engines/constraints.txt
	$(VENV)/engines/bin/python -m pip install --quiet --constraint $(VENV)/engines/constraints.txt --editable '.[sql-engines]'
	for engine in bigquery snowflake; do \
	  $(VENV)/engines/bin/python -m checks.sql_engines $$engine values labels types tree svm known_wallet || exit 1; \
	done

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build --strict --quiet

benchmarks: $(VENV)/.installed-benchmarks
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	touch $@
