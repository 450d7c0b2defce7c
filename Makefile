# Each target first installs what is missing.
BUILD := build
CMAKE_FLAGS ?=
DEVICE ?= emulator
CASES ?= 1000
SEED ?= $(shell date +%s)

.PHONY: all setup run test fuzz lint format dist clean

all: setup
	cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS) --log-level=WARNING
	cmake --build $(BUILD) --parallel $$(nproc)

setup:
	@scripts/setup.sh $(SETUP_FLAGS)

run: all
	@scripts/run.sh $(BUILD)/warpsmith workloads/resnet50.csv

test: all
	ctest --test-dir $(BUILD) --parallel 2 --output-on-failure

# make fuzz DEVICE=gpu CASES=5000 SEED=7
fuzz: all
	WARPSMITH_FUZZ_CASES=$(CASES) WARPSMITH_FUZZ_SEED=$(SEED) $(BUILD)/warpsmith_tests \
	  --gtest_filter='On/Property.*/$(if $(filter gpu,$(DEVICE)),Gpu,Emulator)'

lint format: SETUP_FLAGS = --linters
lint: all
	@scripts/lint.sh $(BUILD)
format: setup
	@scripts/lint.sh --format

dist: SETUP_FLAGS = --peers
dist: all
	rm -rf dist
	cmake --install $(BUILD) --prefix dist --strip
	cmake --install $(BUILD) --prefix dist --strip --component bundled

clean:
	rm -rf $(BUILD) dist
