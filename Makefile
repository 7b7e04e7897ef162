PYTHON ?= python3
BIN := .venv/bin
MINIMUM_VENV ?= build/venv-minimum

.PHONY: demo test test-minimum lint docs bench bench-gpu

demo: .venv/with-core
	$(BIN)/gpuforest demo

test: .venv/with-test
	$(BIN)/pytest -n auto --dist worksteal

test-minimum: $(MINIMUM_VENV)/installed
	$(MINIMUM_VENV)/bin/pytest -n auto --dist worksteal

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/with-docs
	rm -rf build/docs docs/api/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . build/docs

bench: .venv/with-bench
	rm -f .venv/timings.jsonl
	$(BIN)/pytest benchmarks --benchmark-quiet --disable-warnings --timings=.venv/timings.jsonl
	$(BIN)/python -m benchmarks.report .venv/timings.jsonl docs/benchmarks.md
	$(BIN)/python -m benchmarks.chart .venv/timings.jsonl docs/speedup.png

bench-gpu: .venv/with-bench-gpu
	rm -f .venv/gpu-timings.jsonl
	$(BIN)/python -m benchmarks.gpu .venv/gpu-timings.jsonl

$(BIN)/python:
	$(PYTHON) -m venv .venv

# With an NVIDIA driver, install the matching CuPy build. CUDA 13 cannot compile for compute capabilities below 7.5.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\).*/cuda\1/p')
OLD_CARDS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | awk '$$1 < 7.5')
CUDA := $(and $(DRIVER_CUDA),$(if $(OLD_CARDS),cuda12,$(DRIVER_CUDA)))
EXTRAS_core := $(CUDA)
EXTRAS_test := test $(or $(CUDA),$(if $(filter Linux,$(shell uname)),emulator))
EXTRAS_docs := docs
EXTRAS_bench := bench $(CUDA)
EXTRAS_bench-gpu := bench-gpu

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(or $(foreach extra,$(EXTRAS_$*),--editable ".[$(extra)]"),--editable .)
	touch $@

# Each lower bound in pyproject.toml becomes an exact version.
$(MINIMUM_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	grep -oE '"[a-z][^"]*>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(@D)/constraints.txt
	$(@D)/bin/pip install --quiet --constraint $(@D)/constraints.txt $(foreach extra,$(EXTRAS_test),--editable ".[$(extra)]")
	touch $@
