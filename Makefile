# Each target first installs what is missing.
BUILD := build
CMAKE_FLAGS ?=
DEVICE ?= emulator
CASES ?= 1000
PACKAGE ?= .
VENV := $(BUILD)/python
FUZZ_SECONDS ?= 10
SEED ?= $(shell date +%s)

.PHONY: all setup run test test-python sanitize fuzz lint format dist wheel figures clean

all: setup
	cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS) --log-level=WARNING
	cmake --build $(BUILD) --parallel $$(nproc)

setup:
	@scripts/setup.sh $(SETUP_FLAGS)

run: all
	@scripts/run.sh $(BUILD)/warpsmith workloads/resnet50.csv

test: all
	ctest --test-dir $(BUILD) --parallel 2 --output-on-failure

# The package as users get it: built into a wheel, installed, and tested from outside the checkout.
test-python: all
	@scripts/setup.sh --python && scripts/python_env.sh $(VENV)
	rm -rf $(BUILD)/wheel
	CMAKE_BUILD_PARALLEL_LEVEL=$$(nproc) $(VENV)/bin/python -m pip wheel --quiet --no-deps --wheel-dir $(BUILD)/wheel $(PACKAGE)
	$(VENV)/bin/python -m pip install --quiet --root-user-action=ignore $(BUILD)/wheel/*.whl
	$(VENV)/bin/python -m pip install --quiet --root-user-action=ignore --force-reinstall --no-deps $(BUILD)/wheel/*.whl
	cd / && WARPSMITH_BUILD=$(abspath $(BUILD)) $(abspath $(VENV))/bin/pytest -q $(CURDIR)/python/tests

sanitize: all
	@scripts/setup.sh --linters && scripts/sanitize.sh $(BUILD) $(FUZZ_SECONDS)

# make fuzz DEVICE=gpu CASES=5000 SEED=7
fuzz: all
	WARPSMITH_FUZZ_CASES=$(CASES) WARPSMITH_FUZZ_SEED=$(SEED) $(BUILD)/warpsmith_tests \
	  --gtest_filter='On/Property.*/$(if $(filter gpu,$(DEVICE)),Gpu,Emulator)'

lint: all
	@scripts/setup.sh --linters --python && scripts/python_env.sh $(VENV)
	cmake -S . -B $(BUILD)/commands -G Ninja -DWARPSMITH_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python \
	  --log-level=WARNING
	@PATH=$(abspath $(VENV))/bin:$$PATH scripts/lint.sh $(BUILD)

format:
	@scripts/setup.sh --linters --python && scripts/python_env.sh $(VENV)
	@PATH=$(abspath $(VENV))/bin:$$PATH scripts/lint.sh --format

dist: SETUP_FLAGS = --peers
dist: all
	rm -rf dist
	cmake --install $(BUILD) --prefix dist --strip
	cmake --install $(BUILD) --prefix dist --strip --component bundled

wheel: SETUP_FLAGS = --peers --python
wheel: setup
	scripts/wheel.sh wheelhouse

# With the package installed, on a machine with a GPU. make figures PARTS="training norms"
figures:
	python scripts/figures.py $(PARTS)
	python scripts/tables.py
	python scripts/chart.py

clean:
	rm -rf $(BUILD) dist wheelhouse
