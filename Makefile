# Each target first installs what it lacks. ARGS goes to its last command: make test ARGS="-k cookies"
PYTHON ?= python3
SETUP = $(PYTHON) scripts/setup
# Bytecode is cached, as it is for an installed package: each lease starts a Python process.
VENV = PYTHONDONTWRITEBYTECODE= PATH="$(CURDIR)/.venv/bin:$$PATH"
# One more than two cores: a test spends much of its time waiting for a heartbeat, a timeout or the disk.
JOBS ?= 3
PYTEST = $(VENV) pytest -n $(JOBS) --dist worksteal -ra
# The basic tests that start no browser.
QUICK = tests/unit tests/formats $(addprefix tests/integration/,services host store \
	server/test_access.py server/test_counting.py server/test_timeline.py)

# Two runs at once would starve each other.
.NOTPARALLEL:
.PHONY: help demo quick test test-servers lint bench matrix tools chaos generated apps container wine pin

help:
	@echo "make demo   hurt real workers, and watch their profiles recover"
	@echo "make quick  lint, then run the fast tests, which need no browser or server"
	@echo "make test   lint, then test each feature. It needs only Python and Chromium"
	@echo "make test-servers  run all other tests. It needs root, and installs servers and tools"
	@echo "make lint   check style, types and imports"
	@echo "make bench  measure speed and memory"
	@echo "make matrix install on other Pythons and as other users, and recover a crash on each"
	@echo "make tools  install each browser tool in the manual, and kill it while it pays"
	@echo "make chaos  run workers under random faults"
	@echo "make generated  run generated sites and workers, and judge each by its site"
	@echo "make apps   kill workers on four real web applications"
	@echo "make container  build the server's image, and order through it"
	@echo "make wine   work through a server from a Windows Python"
	@echo "make pin    record the packages in .venv in requirements.txt"

demo:
	@$(SETUP) demo
	@$(VENV) python examples/demo.py $(ARGS)

quick: lint
	$(PYTEST) --tier=basic $(QUICK) $(ARGS)

test: lint
	@$(SETUP) test
	$(PYTEST) --tier=basic $(ARGS)

test-servers:
	@$(SETUP) test-servers
	$(PYTEST) --tier=servers $(ARGS)

lint:
	@$(SETUP) quick
	$(VENV) ruff check . scripts/setup
	$(VENV) ruff format --check . scripts/setup
	$(VENV) mypy
	$(VENV) lint-imports

bench:
	@$(SETUP) bench
	$(VENV) python -m benchmarks $(ARGS)

matrix:
	@$(SETUP) matrix
	$(PYTEST) --tier=all -v tests/e2e/machines/test_matrix.py $(ARGS)

tools:
	@$(SETUP) tools
	$(PYTEST) --tier=all -v tests/e2e/tools $(ARGS)

chaos:
	@$(SETUP) test-servers
	$(VENV) python -m tests.proof.chaos $(ARGS)

generated:
	@$(SETUP) test-servers
	$(VENV) python -m tests.proof.generated $(ARGS)

apps:
	@$(SETUP) apps
	$(VENV) python -m tests.proof.apps $(ARGS)

container wine:
	@$(SETUP) $@
	$(VENV) nice python -m tests.proof.$@

# `pip list`, unlike `pip freeze`, never records where a package came from.
pin:
	@pins=$$(.venv/bin/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools \
		--disable-pip-version-check) && \
	printf '%s\n' "# For the demo and the tests. To change it: pip install into .venv, then make pin." \
		"$$pins" | sed -e 's/^atheris==.*/&; sys_platform == "linux"/' \
		-e 's/^backports.zstd==.*/&; python_version < "3.14"/' > requirements.txt
