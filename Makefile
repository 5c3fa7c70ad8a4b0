# PYTHON names an interpreter. Without it, scripts/create-venv selects one.
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test mypy pytest bench gpu

setup:
	@sh scripts/create-venv "$(VENV)" "$(PYTHON)"
	@[ $(VENV)/.installed -nt setup.cfg ] || { \
		echo "Installing into $(VENV)" && \
		$(BIN)/python -m pip install --quiet --editable ".[dev]" && touch $(VENV)/.installed; }

# The whole loop on simulated data. The model is kept between calls; the rest is made again.
demo: setup
	$(BIN)/cxr-train --out demo/phantoms
	$(BIN)/cxr-explain demo/phantoms demo/phantoms/examples/phantom-0000.png --html demo/xray-case.html --force
	$(BIN)/gdm-explain gdm/examples/case.json --html demo/gdm-case.html --force
	$(BIN)/gdm-study --out demo/study --force
	rm -rf demo/rehearsal
	$(BIN)/study-run simulate demo/study --out demo/rehearsal
	$(BIN)/study-stats demo/rehearsal --html demo/study-report.html --force
	@echo
	@echo "Open these in a browser:"
	@echo "  demo/phantoms/report.html  how well the X-ray model learnt"
	@echo "  demo/xray-case.html        one radiograph, with sliders to correct the findings"
	@echo "  demo/gdm-case.html         one woman's risk, explained"
	@echo "  demo/study-report.html     the analysis of a study with simulated participants"
	@echo "Take the study yourself: bin/study-run serve demo/study"

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	@# mypy uses one core, so it runs beside the tests.
	@$(MAKE) --no-print-directory --jobs 2 mypy pytest

mypy: setup
	$(BIN)/mypy
	$(BIN)/mypy --config-file scripts/mypy-3.12.ini

# A third worker uses the time in which browser and server tests wait. tests/conftest.py orders the files.
pytest: setup
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# Needs R with lmerTest and coin. SUITES=gdm runs one part.
bench: setup
	$(BIN)/python -m pip install --quiet --editable ".[dev,bench]"
	$(BIN)/python -m compileall -q cxrjax gdm studystats
	$(BIN)/python -m benchmarks.run $(SUITES)

# For a PYTHON that has JAX, torch and timm for the GPU already: 3.12 or newer. It downloads nothing.
# CXRJAX_TEST_DATA and CXRJAX_BENCH_WEIGHTS supply the NIH sample and ImageNet weights.
gpu: PYTHON ?= python3
gpu: export PYTHONPATH := $(CURDIR)/build/gpu
gpu: export PATH := $(CURDIR)/build/gpu/bin:$(PATH)
gpu: export CXRJAX_CACHE := $(CURDIR)/build/gpu-cache
gpu: export HF_HUB_OFFLINE := 1
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE := false
gpu:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --no-compile \
		--ignore-requires-python --upgrade --target build/gpu .
	$(PYTHON) -m pytest --numprocesses 6 tests/cxrjax/training/test_accelerator.py
	$(PYTHON) -m benchmarks.run cxr.gpu
