# Each target sets up what it needs in $(VENV), without root.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= auto
BIN := $(VENV)/bin
C_FILES = $(shell find c include tests benchmarks examples -name '*.[ch]' -o -name '*.cpp')

.PHONY: demo test lint tidy benchmark clean

demo: $(VENV)/examples.installed
	OMP_PROC_BIND=false $(BIN)/nvtxbridge record -o build/demo -- $(BIN)/python examples/pennylane_circuit.py

test: $(VENV)/tests.installed
	$(BIN)/python -m pytest --quiet --numprocesses $(JOBS) --dist worksteal $(TESTS)

lint: tidy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

tidy: $(VENV)/tests.installed $(VENV)/lint.installed
	$(BIN)/cmake -S . -B build/lint -DPython_EXECUTABLE=$(abspath $(BIN))/python -DNVTXBRIDGE_WERROR=ON \
	    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DSKBUILD=ON --log-level=WARNING
	find c -name '*.c' | xargs -P $$(nproc) -n 4 $(BIN)/clang-tidy --quiet -p build/lint

benchmark: $(VENV)/tests.installed
	mkdir -p build
	$(BIN)/python -m pytest benchmarks --benchmark-quiet --benchmark-json=build/benchmark.json
	$(BIN)/python benchmarks/summary.py docs/performance.svg build/benchmark.json

clean:
	rm -rf build $(VENV)

$(VENV)/package.installed: pyproject.toml CMakeLists.txt $(shell find c cmake include -type f)
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/examples.installed: $(VENV)/package.installed examples/requirements.txt
	$(BIN)/pip install --quiet -r examples/requirements.txt
	touch $@

$(VENV)/tests.installed: $(VENV)/examples.installed tests/requirements.txt
	$(BIN)/pip install --quiet --editable '.[test]' -r tests/requirements.txt
	touch $@

$(VENV)/lint.installed: $(VENV)/package.installed .ci/lint-requirements.txt
	$(BIN)/pip install --quiet -r .ci/lint-requirements.txt
	touch $@
