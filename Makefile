PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PEERS := .venv-peers/bin
OLDEST := .venv-oldest/bin
PLAIN := .venv-plain/bin
SERVING := .venv-serving
VULKAN := .venv-vulkan
ON_VULKAN = VK_ICD_FILENAMES=$$(echo $(CURDIR)/$(VULKAN)/share/vulkan/icd.d/lvp_icd.*.json) \
	XDG_RUNTIME_DIR=$(CURDIR)/$(VULKAN)
# On JAX, nearly all the time goes into compiling ops that run once.
ON_JAX := KERAS_BACKEND=jax JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(BIN)/pytest --quiet --numprocesses 2

.PHONY: demo test lint test-gpu test-oldest test-full parity bench bench-quality bench-gpu

# Each environment is made on first use, and again when the Python or what it holds changes.
%/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $*

.venv/demo.installed .venv/test.installed: .venv/%.installed: setup.cfg .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv-peers/installed: tools/requirements.txt .venv-peers/pyvenv.cfg
	$(PEERS)/python -m pip install --quiet --requirement $<
	touch $@

# What a user installs. Keras imports JAX, pandas and more if it finds them, which slows each start.
.venv-plain/installed: setup.cfg .venv-plain/pyvenv.cfg
	$(PLAIN)/python -m pip install --quiet --editable .
	touch $@

# The oldest Keras that the package allows, which is the newest that KerasCV and keras-hub take.
.venv-oldest/installed: setup.cfg .venv-oldest/pyvenv.cfg
	$(OLDEST)/python -m pip install --quiet --editable ".[test,demo,keras-cv]" keras==3.15.1 keras-hub
	touch $@

# The TensorFlow that the model server is built from, on the last Python it has, and nothing of ours.
$(SERVING)/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(SERVING) --channel conda-forge python=3.13 pip
	$(SERVING)/bin/python -m pip install --quiet "numpy<2.6" \
		$(addsuffix ~=2.20.0,tensorflow tensorflow-text tensorflow-serving-api)
	touch $@

# A software Vulkan driver for LiteRT's GPU accelerator. Debian 12's own is too old.
# The system needs the Vulkan loader, which Debian calls libvulkan1.
$(VULKAN)/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(VULKAN) --channel conda-forge mesa-lavapipe
	touch $@

demo: .venv/demo.installed
	$(BIN)/python tools/demo.py

test: .venv/test.installed
	$(BIN)/pytest --quiet --numprocesses 2 -m "not slow"
	$(ON_JAX) tests/layers tests/losses --ignore tests/layers/test_contract.py

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-gpu: .venv/test.installed $(VULKAN)/installed
	$(ON_VULKAN) $(BIN)/pytest --quiet tests/export/test_gpu.py

test-oldest: .venv-oldest/installed
	$(OLDEST)/pytest --quiet --numprocesses 2 -m "not slow"

test-full: test test-oldest $(VULKAN)/installed $(SERVING)/installed
	$(ON_JAX) tests/models tests/layers/test_contract.py
	$(ON_VULKAN) SERVING_PYTHON=$(CURDIR)/$(SERVING)/bin/python $(BIN)/pytest --quiet --numprocesses 2 -m slow

parity: .venv/test.installed .venv-peers/installed
	PEERS_PYTHON=$(PEERS)/python $(BIN)/pytest --quiet --capture=no tools/parity

bench: .venv/test.installed .venv-plain/installed .venv-peers/installed .venv-oldest/installed
	$(BIN)/python tools/bench/run.py --our-python $(PLAIN)/python --peers-python $(PEERS)/python \
		--oldest-python $(OLDEST)/python $(BENCH)

bench-quality: .venv/test.installed .venv-peers/installed
	$(BIN)/python tools/bench/quality.py --peers-python $(PEERS)/python $(BENCH)

# In an environment of your own, since JAX and PyTorch must suit the machine's CUDA.
bench-gpu:
	python3 tools/bench/gpu.py $(BENCH)
