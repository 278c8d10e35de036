# Shortcuts over CMake.
#
#   make            build/tilewave, build/libtilewave.so and the package in build/python/
#   make run        a convolution on the best device found: verified, timed
#   make test       install what the tests need into .venv, and run them
#   make test-full  the same, with the long sweeps
#   make sanitize   the C and command-line tests under ASan and UBSan
#   make lint       clang-format, clang-tidy, ruff and mypy

BUILD ?= build
VENV ?= .venv
PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory

# $(call configure,FOLDER,FLAGS) prefers Ninja, but a folder keeps the generator that it has.
generator = $(if $(wildcard $1/CMakeCache.txt),,$(if $(shell command -v ninja),-G Ninja))
configure = cmake -S . -B $1 $(call generator,$1) --log-level=WARNING $2 $(CMAKE_FLAGS)
ctest = $(VENV_FIRST) ctest --test-dir $1 --parallel $(JOBS) --output-on-failure --no-tests=error
VENV_FIRST = PATH="$(abspath $(VENV))/bin:$$PATH" VIRTUAL_ENV="$(abspath $(VENV))"

.PHONY: all run test test-full test-programs sanitize lint venv clean

all:
	@$(call configure,$(BUILD))
	@cmake --build $(BUILD) --parallel $(JOBS)

run: all
	$(BUILD)/tilewave conv --n 8 --c 256 --k 256 --size 28x28 --filter 3x3 --pad 1 --epilogue 'relu(acc + bias)'

venv: $(VENV)/READY

$(VENV)/READY: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PYTHON) -c 'import tomllib; extras = tomllib.load(open("$<", "rb"))["project"]["optional-dependencies"]; \
	    print(*extras["test"], *extras["lint"], sep="\n")' > $(VENV)/requirements.txt
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-compile -r $(VENV)/requirements.txt
	ldconfig -p | grep -q libnvrtc.so || $(VENV)/bin/pip install --quiet --disable-pip-version-check nvidia-cuda-nvrtc
	touch $@

test-programs:
	@$(call configure,$(BUILD),-DTILEWAVE_TESTS=ON)
	@cmake --build $(BUILD) --parallel $(JOBS)

test: test-programs venv
	$(call ctest,$(BUILD))
	$(VENV_FIRST) TILEWAVE_PROGRAM=$(abspath $(BUILD))/tilewave pytest -o pythonpath="$(BUILD)/python bench" tests

test-full: export TILEWAVE_TEST_FULL = 1
test-full: test

sanitize: venv
	@$(call configure,$(BUILD)-sanitize,-DTILEWAVE_TESTS=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON \
	    -DCMAKE_C_FLAGS="-O1 -g1 -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all")
	@cmake --build $(BUILD)-sanitize --parallel $(JOBS)
	$(call ctest,$(BUILD)-sanitize)
	$(VENV_FIRST) TILEWAVE_PROGRAM=$(abspath $(BUILD))-sanitize/tilewave pytest tests/cli

# clang-tidy takes each file that the build compiles, with its flags; headers are checked through those.
lint: venv
	@$(call configure,$(BUILD),-DTILEWAVE_TESTS=ON)
	git ls-files -z '*.c' '*.h' '*.cpp' | xargs -0 clang-format --dry-run -Werror
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	git ls-files '*.c' | sed 's|^|$(CURDIR)/|' | grep -Fx "$$(sed -n 's/.*"file": "\(.*\)".*/\1/p' $(BUILD)/compile_commands.json)" \
	    | xargs -P $(JOBS) -n 8 clang-tidy --quiet -p $(BUILD) --extra-arg=-fno-caret-diagnostics

clean:
	rm -rf $(BUILD) $(BUILD)-sanitize
