PYTHON ?= python3
BIN := .venv/bin
ITTAPI := build/ittapi
PACKAGE := pyproject.toml meson.build meson.options $(shell find collector deploy -type f ! -name '*.pyc')
C_SOURCES := $(shell find collector examples tests -name '*.[ch]' -o -name '*.cc')
WEB_SOURCES := $(shell find collector tests -name '*.js' -o -name '*.css')
# npm keeps the package in its own cache, so nothing is installed in this folder.
BIOME := npm exec --yes --prefer-offline -- @biomejs/biome@2.6.12
BENCHMARKS := peers many_stacks python_frames generated_names always_on itt_calls engine scaling many_sites large_reports scan leak_check attach resident
# Tests spend much of their time waiting, so two workers share each core, up to eight in all.
WORKERS ?= $(shell cores=$$(nproc); echo $$((cores < 4 ? 2 * cores : 8)))
WARNINGS := -Wall -Wextra -Werror

.PHONY: install demo picture test test-torch stress fuzz check check-js format bench clean

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(PACKAGE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet .
	@touch $@

# This build is also the check that the C code compiles without a warning.
.venv/installed-for-tests: $(PACKAGE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --config-settings=setup-args=-Dwerror=true '.[test]'
	@touch $@ .venv/installed

$(ITTAPI): | $(BIN)/python
	$(BIN)/python tools/fetch_ittapi.py $@

build/ittnotify_static.o: | $(ITTAPI)
	$(CC) -O2 -fPIC -w -I$(ITTAPI)/include -c $(ITTAPI)/src/ittnotify/ittnotify_static.c -o $@

build/leaky_service: examples/leaky_service.c build/ittnotify_static.o
	$(CC) -O2 -g $(WARNINGS) -pthread -isystem $(ITTAPI)/include $^ -ldl -o $@

demo: .venv/installed build/leaky_service
	@exec $(BIN)/python examples/demo.py build/leaky_service

picture: .venv/installed-for-tests build/leaky_service
	$(BIN)/python tools/dashboard_picture.py build/leaky_service docs/dashboard.png

# The dashboard's scripts as one, which is how a browser gets them. app.js runs last.
build/page.js: $(wildcard collector/views/page/*.js)
	@mkdir -p build
	cat $(filter-out %/app.js,$(sort $^)) collector/views/page/app.js > $@

check-js: build/page.js
ifneq ($(shell command -v npm),)
	$(BIOME) check --error-on-warnings $(WEB_SOURCES) $<
else ifeq ($(CI),true)
	$(error npm is missing, and CI must lint the JavaScript)
else
	@echo "The JavaScript is not linted, because npm is not installed."
endif

check: .venv/installed-for-tests check-js
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)

# Each file of tests goes to one worker, in the order that tests/conftest.py gives: slow ones first.
test: check build/leaky_service
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder

test-torch: .venv/installed-for-tests
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/pytest tests/pytorch/test_torch.py

stress: .venv/installed-for-tests
	$(BIN)/pytest --stress --ignore tests/engine/test_fuzzing.py

fuzz: .venv/installed-for-tests
	$(BIN)/pytest --stress -rP tests/engine/test_fuzzing.py

format: .venv/installed-for-tests
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(C_SOURCES)
	$(if $(shell command -v npm),$(BIOME) format --write $(WEB_SOURCES))

# Every benchmark runs, even if an earlier one has missed its target.
bench: .venv/installed-for-tests | $(ITTAPI)
	$(BIN)/python -m pip install --quiet memray flask lxml pandas
	@status=0; for benchmark in $(BENCHMARKS); do \
	    echo "== $$benchmark"; $(BIN)/python benchmarks/$$benchmark.py || status=1; \
	done; exit $$status

clean:
	rm -rf .venv build dist
