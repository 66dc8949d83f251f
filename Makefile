# `make test` and `make demo` set up all that they need, in .venv and build/.

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BUILD := build/$(notdir $(VENV))
export PATH := $(BIN):$(PATH)
export PIP_DISABLE_PIP_VERSION_CHECK := 1
export CMAKE_CXX_COMPILER_LAUNCHER ?= $(shell command -v ccache)
export CCACHE_BASEDIR ?= $(CURDIR)
# Under `make --jobs`, Ninja would look for a job server that it cannot reach.
unexport MAKEFLAGS

# Tests spend part of their time waiting, so there are more workers than cores.
JOBS ?= $(shell cores=$$(nproc); echo $$((cores < 14 ? cores + 2 : 16)))
# How many of the tests that can share a GPU run on it at once.
GPU_JOBS ?= 8

# The Python that has CuPy, PyTorch and JAX, for test-gpu and benchmark.
GPU_PYTHON ?= $(PYTHON)
GPU_SITE := $(abspath build/gpu-site)
# Many images have no bytecode and forbid writing any, so each job would compile its framework anew.
ON_GPU := cd build && PYTHONPATH=$(GPU_SITE):$(CURDIR)/build/gpu-tools PYTHONUNBUFFERED=1 \
	PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(CURDIR)/build/gpu-bytecode
GPU_TESTS := $(GPU_PYTHON) -m pytest --gpu ../tests -q --durations=15

CHAINER_WHEEL ?= build/chainer/chainer-7.8.1-py3-none-any.whl
PFN_EXTRAS := pytorch-pfn-extras==0.9.0

WHEEL_PYTHONS ?= 3.10 3.11 3.12 3.13 3.14

CPP_FILES = $(shell find csrc pynvmlx tests benchmarks -name '*.cpp' -o -name '*.h')
CYTHON_FILES = $(shell find pynvmlx -name '*.pyx' -o -name '*.px[di]')

.PHONY: test trainers judges demo compile lint format sanitize wheels gpu-site test-gpu benchmark clean

# The tests start thousands of interpreters, which compileall saves from compiling the package.
test: compile
	@$(BIN)/python -m compileall -q pynvmlx tests/support
	@$(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal $(PYTEST_FLAGS)

# Other tools check our readers, exports and pynvml. They are large, so this is a separate target.
judges: compile
	variables=$$(PYTHON=$(BIN)/python tools/install-judges build/judges) && eval "$$variables" && \
		PYNVMLX_REQUIRE_JUDGES=1 $(BIN)/python -m pytest tests/*/test_judged_*.py $(PYTEST_FLAGS)

demo: compile $(VENV)/.cupti-12
	@$(BIN)/python -m pynvmlx demo

$(VENV)/.ready: requirements-dev.txt requirements-clients.txt pyproject.toml
	@echo "Installing the development tools into $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	@$(BIN)/python -m pip install --quiet --no-deps -r requirements-clients.txt
	@touch $@

# With these `make test` also runs GPUReport, the adapters and the cell magic in the real
# frameworks. PyTorch is large, so they are optional.
trainers: $(VENV)/.ready $(CHAINER_WHEEL)
	$(BIN)/python -m pip install --quiet $(CHAINER_WHEEL) torch==2.13.0 $(PFN_EXTRAS) \
		lightning==2.6.6 transformers==5.27.1 accelerate==1.16.0 ipython

# Chainer's build needs a setuptools that still has pkg_resources.
build/chainer/%.whl:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'setuptools<80' wheel
	$(@D)/bin/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $(@D) chainer==7.8.1

# The header wheels bring CUPTI 13; an older driver or GPU needs 12.
$(VENV)/.cupti-12: $(VENV)/.ready
	@$(BIN)/python -m pip install --quiet 'nvidia-cuda-cupti-cu12>=12.6'
	@touch $@

CONFIGURE = flags=$$($(BIN)/python -m build_tools.cmake) && eval cmake -S . -G Ninja \
	--log-level=WARNING -DPython_EXECUTABLE=$(BIN)/python "$$flags" >/dev/null

# This build ignores PYNVMLX_WERROR, since changing it would recompile everything.
$(BUILD)/build.ninja: $(VENV)/.ready pynvmlx/__init__.py
	@$(CONFIGURE) -B $(BUILD) -DCMAKE_BUILD_TYPE=Release -DPYNVMLX_WERROR=OFF

# Compiles what has changed, and puts it beside the sources. It prints only warnings and errors.
compile: $(BUILD)/build.ninja
	@echo "Compiling into $(BUILD)"
	@ninja --quiet -C $(BUILD)
	@cmake --install $(BUILD) --prefix $(CURDIR) >/dev/null

# Node is needed only to lint and format the page's JavaScript.
node_modules/.ready: package.json package-lock.json
	npm ci --silent
	touch $@

lint: compile node_modules/.ready
	ruff check .
	ruff format --check .
	lint-imports
	mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		--allowlist tests/stubtest-allowlist.txt pynvmlx.nvml pynvmlx.cupti pynvmlx._native \
		pynvmlx.pynvml._calls
	cython-lint $(CYTHON_FILES)
	@clang-format --dry-run --Werror $(CPP_FILES)
	npm run --silent lint

format: $(VENV)/.ready node_modules/.ready
	ruff check --fix-only .
	ruff format .
	@clang-format -i $(CPP_FILES)
	npm run --silent format

# ThreadSanitizer cannot cope with the address randomisation of recent kernels.
sanitize: compile
	@set -e; for tool in thread address,undefined; do \
		folder=build/sanitize-$${tool%,*}; \
		$(CONFIGURE) -B $$folder -DPYNVMLX_SANITIZER=$$tool; \
		ninja --quiet -C $$folder; \
		LD_LIBRARY_PATH=$(CURDIR)/$$folder/simulated TSAN_OPTIONS=halt_on_error=1 \
			setarch -R $$folder/stress; \
	done
	PYNVMLX_SANITIZED_CORE=$$(ls -t $(CURDIR)/build/sanitize-address/csrc/libpynvmlx-*.so | head -1) \
		setarch -R $(BIN)/python -m pytest -q tests/collect/test_python_versions.py -k traceback

build/wheels/tools/.ready: requirements-wheels.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	touch $@

# In dist/: the sdist, the wheel with no compiled code, and a manylinux wheel for each Python.
wheels: build/wheels/tools/.ready
	PATH="$(abspath $(<D))/bin:$$PATH" $(<D)/bin/python -m build_tools.manylinux \
		build/wheels dist $(WHEEL_PYTHONS)

# The GPU checks run on an installed wheel: WHEEL if it is given, or else one built from here.
gpu-site: $(CHAINER_WHEEL)
	rm -rf $(GPU_SITE)
	$(GPU_PYTHON) -m pip install --quiet --no-deps --target $(GPU_SITE) $(or $(WHEEL),.)
	PYTHONPATH=build/gpu-tools $(GPU_PYTHON) -c \
		'import google.protobuf, msgspec, pandas, pytest, pytest_timeout, rich, six, xdist' || \
		$(GPU_PYTHON) -m pip install --quiet --upgrade --target build/gpu-tools \
		msgspec pandas protobuf pytest pytest-timeout pytest-xdist rich six
	$(GPU_PYTHON) -m pip install --quiet --no-deps --target $(GPU_SITE) -r requirements-clients.txt \
		$(CHAINER_WHEEL) $(PFN_EXTRAS)

# Processes that share a GPU are time-sliced, so the tests that measure it run afterwards, alone.
# Both groups always run. A group that PYTEST_FLAGS leaves empty (status 5) has not failed.
test-gpu: gpu-site
	$(ON_GPU) sh -c 'failed=0; \
		$(GPU_TESTS) -m "not exclusive" -n $(GPU_JOBS) --dist worksteal "$$@" || [ $$? = 5 ] || failed=1; \
		$(GPU_TESTS) -m exclusive "$$@" || [ $$? = 5 ] || failed=1; \
		exit $$failed' - $(PYTEST_FLAGS)

benchmark: gpu-site
	$(ON_GPU) $(GPU_PYTHON) ../benchmarks/run.py $(BENCHMARKS)

clean:
	rm -rf build dist *.egg-info
	find pynvmlx \( -name '*.so' -o -name '*.so.*' \) -delete
