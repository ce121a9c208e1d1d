PYTHON ?= python3
BIN := .venv/bin
# More processes than two cores, as many tests wait for Ray, a signal or a timeout.
PYTEST := $(BIN)/python -m pytest --numprocesses 4 --dist loadfile

.PHONY: run test test-slow test-versions test-gpu lint benchmark install .venv-pictures

run: .venv/installed-speech
	$(BIN)/python -m replicate.grid theta_lambda $(ARGS)

test: .venv/installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/installed-dev
	$(PYTEST) -m slow $(ARGS)

test-versions: .venv-lowest/installed .venv-newest/installed
	.venv-lowest/bin/python -m pytest tests/test_versions.py $(ARGS) & lowest=$$!; \
	.venv-newest/bin/python -m pytest tests/test_versions.py $(ARGS) && wait $$lowest

test-gpu: .venv/installed-dev
	@$(BIN)/python -m tests.find_gpu
	$(BIN)/python -m pytest -m card $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

install: .venv/installed-dev

# timm needs torchvision, which must match its torch exactly, so it has an environment of its own.
.venv-pictures:
	$(PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet torch==2.14.1 torchvision==0.29.1 pytest hypothesis --editable '.[pictures]'

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch .venv/installed-speech $@ # every extra here includes speech

# Neither has PyTorch, which would take several GB each.
WITHOUT_TORCH = echo torch | $(BIN)/uv pip install --quiet --python $(@D)/bin/python --excludes /dev/stdin --editable .

.venv-lowest/installed: pyproject.toml | .venv/installed-dev
	$(PYTHON) -m venv --without-pip $(@D)
	$(WITHOUT_TORCH) --resolution lowest-direct 'pytest>=8' 'hypothesis>=6.100'
	@touch $@

.venv-newest/installed: pyproject.toml constraints.txt | .venv/installed-dev
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.14
	$(WITHOUT_TORCH) --constraint constraints.txt pytest hypothesis
	@touch $@

$(BIN)/pip:
	@$(PYTHON) deploy/check_python.py
	$(PYTHON) -m venv .venv
