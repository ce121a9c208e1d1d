PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: run test test-slow test-gpu lint benchmark install .venv-pictures

run: .venv/installed-speech
	$(BIN)/python -m replicate.grid theta_lambda $(ARGS)

test: .venv/installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/installed-dev
	$(PYTEST) -m slow $(ARGS)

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

$(BIN)/pip:
	@$(PYTHON) deploy/check_python.py
	$(PYTHON) -m venv .venv
