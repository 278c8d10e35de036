# Shortcuts over CMake.
#
#   make            build/tilewave, build/libtilewave.so and the package in build/python/
#   make run        a convolution on the best device found: verified, timed
#   make test       install what the tests need into .venv, and run them
#   make test-full  the same, with the long sweeps
#   make wheel      a manylinux wheel, in dist/
#   make sanitize   the C and command-line tests under ASan and UBSan, and the thread test under TSan
#   make fuzz       each libFuzzer target, for ten minutes; needs clang
#   make lint       clang-format, clang-tidy, ruff and mypy

BUILD ?= build
VENV ?= .venv
PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
FUZZ ?= $(notdir $(wildcard tests/fuzz/corpus/*))
FUZZ_SECONDS ?= 600
MAKEFLAGS += --no-print-directory

# $(call configure,FOLDER,FLAGS) prefers Ninja, but a folder keeps the generator that it has.
generator = $(if $(wildcard $1/CMakeCache.txt),,$(if $(shell command -v ninja),-G Ninja))
configure = cmake -S . -B $1 $(call generator,$1) --log-level=WARNING $2 $(CMAKE_FLAGS)
ctest = $(VENV_FIRST) ctest --test-dir $1 --parallel $(JOBS) --output-on-failure --no-tests=error \
    $(if $(TILEWAVE_TEST_FULL),--build-config full) --output-junit ctest.xml --test-output-size-passed 100000
test_program = $(VENV_FIRST) TILEWAVE_PROGRAM=$(abspath $1)/tilewave pytest tests/cli --junit-xml $1/cli.xml
SANITIZERS = -O1 -g1 -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all
SANITIZED = -DTILEWAVE_TESTS=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON
# These spend their time in compilers, or repeat host code that the other tests reach.
UNSANITIZED = _code$$|resources|^test_amd_runs|^sweep_sim:sm|^sweep_transposed
VENV_FIRST = PATH="$(abspath $(VENV))/bin:$$PATH" VIRTUAL_ENV="$(abspath $(VENV))"

.PHONY: all run test test-full test-programs test-command-line test-python fuzz lint venv wheel clean
.PHONY: sanitize sanitize-c sanitize-command-line sanitize-threads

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

# pytest keeps to one core, so it runs beside ctest, and prints last.
test: test-programs venv
	@$(MAKE) --keep-going test-python test-command-line >$(BUILD)/pytest.log 2>&1 & \
	    $(call ctest,$(BUILD)); status=$$?; wait $$! || status=1; cat $(BUILD)/pytest.log; exit $$status

test-command-line:
	$(call test_program,$(BUILD))

test-python:
	$(VENV_FIRST) pytest -o pythonpath="$(BUILD)/python bench" --junit-xml $(BUILD)/python.xml

wheel: venv
	rm -rf $(BUILD)/wheel
	$(VENV)/bin/python -m build --wheel --no-isolation --outdir $(BUILD)/wheel
	$(VENV_FIRST) auditwheel repair --wheel-dir dist $(BUILD)/wheel/*.whl

test-full: export TILEWAVE_TEST_FULL = 1
test-full: test

sanitize: venv
	@$(call configure,$(BUILD)-sanitize,$(SANITIZED) -DCMAKE_C_FLAGS="$(SANITIZERS)")
	@cmake --build $(BUILD)-sanitize --parallel $(JOBS)
	@$(MAKE) --jobs=3 --output-sync sanitize-c sanitize-command-line sanitize-threads

sanitize-c:
	$(call ctest,$(BUILD)-sanitize) --exclude-regex '$(UNSANITIZED)'

sanitize-command-line:
	$(call test_program,$(BUILD)-sanitize) --ignore tests/cli/test_amd_disassembly.py

sanitize-threads:
	@$(call configure,$(BUILD)-threads,$(SANITIZED) -DCMAKE_C_FLAGS="-O0 -g1 -fsanitize=thread")
	@cmake --build $(BUILD)-threads --parallel $(JOBS) --target test_mock_threads
	$(BUILD)-threads/tests/c/test_mock_threads

# New inputs, and any that fail, go to the build folder. Copy a failing one into tests/fuzz/corpus/ to keep it as a test.
fuzz:
	@$(call configure,$(BUILD)-fuzz,$(SANITIZED) -DTILEWAVE_FUZZ=ON -DCMAKE_C_COMPILER=clang \
	    -DCMAKE_C_FLAGS="$(SANITIZERS) -fsanitize=fuzzer-no-link $(addsuffix -ignorelist=$(CURDIR)/tests/fuzz/ignored.txt,-fsanitize -fsanitize-coverage)")
	@cmake --build $(BUILD)-fuzz --parallel $(JOBS) --target fuzzers
	cd $(BUILD)-fuzz && for name in $(FUZZ); do mkdir -p corpus/$$name && \
	    tests/fuzz/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_final_stats=1 -close_fd_mask=2 \
	        corpus/$$name $(CURDIR)/tests/fuzz/corpus/$$name || exit; done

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
	rm -rf $(BUILD) $(BUILD)-sanitize $(BUILD)-threads $(BUILD)-fuzz
