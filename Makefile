PYTHON ?= python3
DEV = .venv/bin
DEMO = .venv-demo/bin

.PHONY: demo test test-all lint chaos

demo: .venv-demo/.ready
	@$(DEMO)/python -m harness.demo

test: lint
	@$(DEV)/python -m harness.system redis
	$(DEV)/pytest -n 3
	$(DEV)/pytest tests/django_plain
	$(DEV)/pytest tests/django_app

test-all: .venv/.ready
	@$(DEV)/python -m harness.system redis rabbitmq postgresql chromium
	$(DEV)/pytest -m slow
	TEST_POSTGRES=1 $(DEV)/pytest tests/django_app
	$(DEV)/tox run --discover $$($(DEV)/python -m harness.pythons 3.10 3.13)

chaos: .venv/.ready
	$(DEV)/python -m harness.chaos

lint: .venv/.ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports --no-logo

.venv/.ready: EXTRA = dev
.venv-demo/.ready: EXTRA = demo
%/.ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable '.[$(EXTRA)]'
	@touch $@
