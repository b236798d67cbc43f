PYTHON ?= python3
FRAMEWORK ?= django
DEV = .venv/bin

# The tests start hundreds of processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo shop test test-all lint chaos fuzz bench bench-all

demo: .venv-demo/.ready
	@.venv-demo/bin/python -m harness.demo

shop: .venv-shop/.ready
	@.venv-shop/bin/python -m harness.playground $(FRAMEWORK)

test: export EXAMPLES_RUN = $(CURDIR)/.venv/examples-run
test: lint
	@rm -f $(EXAMPLES_RUN)
	@$(DEV)/python -m harness.system redis curl
	$(DEV)/pytest -n 4 --dist worksteal -m 'not slow and not thorough' --ignore tests/test_django_folders.py
	$(DEV)/pytest tests/intake/django_plain
	$(DEV)/pytest -n 3 --dist worksteal -m 'not slow and not thorough' tests/contrib/django_app
	$(DEV)/python -m tests.support.docs $(EXAMPLES_RUN)

test-all: .venv/.ready
	@$(DEV)/python -m harness.system redis rabbitmq postgresql pgbouncer mariadb chromium npm promtool
	$(DEV)/pytest -n 2 --dist worksteal -m slow --ignore tests/deployments/test_chaos.py
	@# The fault run checks how soon requests stop, so it gets the machine to itself.
	$(DEV)/pytest -m slow tests/deployments/test_chaos.py
	TEST_DATABASE=postgres $(DEV)/pytest -n 3 --dist worksteal tests/contrib/django_app
	TEST_DATABASE=postgres $(DEV)/pytest -m slow tests/contrib/django_app
	TEST_DATABASE=mariadb $(DEV)/pytest -n 3 --dist worksteal tests/contrib/django_app
	TEST_DATABASE=postgres $(DEV)/pytest -n 3 --dist worksteal tests/contrib/sqlalchemy_store
	TEST_DATABASE=mariadb $(DEV)/pytest -n 3 --dist worksteal tests/contrib/sqlalchemy_store
	TEST_DATABASE=mariadb $(DEV)/pytest tests/intake/django_plain
	$(DEV)/tox run --discover $$($(DEV)/python -m harness.pythons 3.10 3.14)

chaos: .venv/.ready
	$(DEV)/python -m harness.chaos

fuzz: .venv/.ready
	FUZZ_SECONDS=180 $(DEV)/pytest -n 2 --timeout 0 tests/base/test_parsers.py

bench: .venv-bench/.ready
	.venv-bench/bin/python -m benchmarks live tenants event_log

bench-all: .venv-bench/.ready .venv-batches/.ready
	.venv-bench/bin/python -m benchmarks

lint: .venv/.ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports --no-logo

# celery-batches needs an older Celery.
.venv-batches/.ready:
	$(PYTHON) -m venv .venv-batches
	.venv-batches/bin/python -m pip install --quiet celery-batches 'celery[redis]' hiredis
	@touch $@

.venv/.ready: EXTRA = dev
.venv-bench/.ready: EXTRA = bench
.venv-demo/.ready: EXTRA = demo
.venv-shop/.ready: EXTRA = shop
%/.ready: pyproject.toml celery_webhook_batch/base/version.py
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable '.[$(EXTRA)]'
	@touch $@
