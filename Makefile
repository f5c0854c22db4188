PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)-lowest
INSTALL_LOWEST := $(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test compile emulate gpu lowest picture lint install

demo: install
	$(BIN)/epic demo

test: $(VENV)/.dev
	$(PYTEST)

# The kernels without a GPU: compile them for five cards, and run their compiled code on the CPU.
compile: $(VENV)/.dev
	$(PYTEST) tests/compilation

emulate: $(VENV)/.dev
	$(PYTEST) tests/emulator

# On a GPU: its tests, the kernels' benchmark and the whole job. It writes gpu-report.json.
gpu: $(VENV)/.dev
	$(BIN)/python tests/benchmarks/gpu.py

# The demo on the lowest versions that pyproject.toml allows. PyTorch's CUDA build is several GB to download.
# The extras come last, since they would raise NumPy and pandas.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(INSTALL_LOWEST) .
	$(LOWEST)/bin/epic --help
	$(LOWEST)/bin/epic demo --out $(LOWEST)/demo
	$(LOWEST)/bin/epic report --run-dir $(LOWEST)/demo/run --labels $(LOWEST)/demo/labels --out $(LOWEST)/report.html
	$(INSTALL_LOWEST) '.[devices,tensorboard]'
	$(LOWEST)/bin/python -c 'import bioread, wfdb, torch.utils.tensorboard'

# The README's picture, docs/result.png, from simulated data.
picture: install
	$(BIN)/python docs/result.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@
