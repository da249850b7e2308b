PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
JOBS ?= 2
TORCH ?= 2.8.0
CASES ?= corpus
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest
TORCH_VENV := .venv-torch-$(TORCH)

.PHONY: demo setup test test-all test-compatibility test-corpus test-torch test-gpu test-oldest lint format

demo: setup  ## Convert a pretrained ResNet-18 to fp32, fp16 and int8
	$(BIN)/pth2trt run configs/resnet18.yaml

setup: .venv/.installed  ## Make .venv, with the project and all that its tests need

# pip compiles no editable package, and under PYTHONDONTWRITEBYTECODE each worker would then do so anew.
.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.14.1 torchvision==0.29.1 --editable '.[export,examples,dev]'
	$(BIN)/python -m compileall -q src/pth2trt pipeline
	touch $@

test: setup  ## The quick tests
	$(PYTEST) -n $(JOBS) --dist loadfile -m 'not slow'

test-all: setup  ## The slow ones too
	$(PYTEST) -n $(JOBS) --dist loadfile

test-compatibility: setup  ## What the release promised, its own output folders included
	$(PYTEST) -n $(JOBS) --dist loadfile tests/compatibility

# By test and not by file, since the whole corpus is one file.
test-corpus: setup  ## The whole corpus, and a seeded part of PyTorch's operator catalogue
	$(PYTEST) -n $(JOBS) --dist load --maxschedchunk 1 tests/test_corpus.py tests/test_catalogue.py

# As a user would: their PyTorch first, with the torchvision that pip finds for it, and then pth2trt.
$(TORCH_VENV)/.installed: pyproject.toml
	test -x $(TORCH_VENV)/bin/python || $(PYTHON) -m venv $(TORCH_VENV)
	$(TORCH_VENV)/bin/python -m pip install --quiet --no-compile torch==$(TORCH) torchvision
	$(TORCH_VENV)/bin/python -m pip list --format freeze | grep '^torch==' > $(TORCH_VENV)/torch.txt
	$(TORCH_VENV)/bin/python -m pip install --quiet --no-compile --editable '.[export,examples,dev]'
	$(TORCH_VENV)/bin/python -m pip list --format freeze | grep '^torch==' | diff $(TORCH_VENV)/torch.txt -
	touch $@

test-torch: $(TORCH_VENV)/.installed  ## The canary and the corpus on PyTorch $(TORCH); CASES picks as pytest's -k does
	$(TORCH_VENV)/bin/python -m pytest -n $(JOBS) --dist load --maxschedchunk 1 -k 'canary or ($(CASES))' \
		tests/capture/evidence/test_canary.py tests/test_corpus.py

# It does not need `setup`, since a GPU's host may have no network.
test-gpu:  ## Check and time engines on this machine's GPU; GPU_ARGS=--help lists the options
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_qualify.py $(GPU_ARGS)

test-oldest: setup  ## The light install, on the oldest Python and the lowest versions that pyproject.toml allows
	test -x .venv-oldest/bin/python || $(OLDEST_PYTHON) -m venv .venv-oldest
	$(BIN)/python tests/support/requirements.py > .venv-oldest/requirements.txt
	.venv-oldest/bin/python -m pip install --quiet -r .venv-oldest/requirements.txt tensorrt-rtx
	.venv-oldest/bin/python -m pip install --quiet --no-deps --force-reinstall .
	$(PYTEST) tests/install/test_light_install.py --light-python .venv-oldest/bin/python

lint: setup  ## ruff, strict mypy and the import contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix --exit-zero .
	$(BIN)/ruff format .
