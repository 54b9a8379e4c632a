PYTHON ?= python3
BIN := .venv/bin
export FINET_RUNS ?= $(CURDIR)/runs

# Quarto builds the site. If it is not installed, micromamba gets it from conda-forge.
QUARTO_ENV := $(if $(shell command -v quarto),,.venv/quarto)
QUARTO := $(if $(QUARTO_ENV),micromamba run -p $(CURDIR)/$(QUARTO_ENV) quarto,quarto)

.PHONY: reproduce lab docs test test-fast test-notebook test-notebooks test-slow lint export digests outputs bench

reproduce: .venv/has-finet  ## make reproduce ARGS="--profile mini"
	$(BIN)/finet reproduce $(ARGS)

lab: .venv/has-lab
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab \
		--LabApp.default_url=/lab/tree/nbs/index.ipynb --LabApp.app_settings_dir=docs/lab $(ARGS)

docs: .venv/has-docs $(QUARTO_ENV)  ## the site, in _site/
	$(BIN)/python docs/tools/website.py $(QUARTO)

test test-fast: export OMP_NUM_THREADS = 1
test test-fast test-notebook: export MPLBACKEND = agg
# With these, glibc reuses the memory of freed tensors, which saves many page faults.
test: export MALLOC_TRIM_THRESHOLD_ = 1000000000
test: export MALLOC_MMAP_THRESHOLD_ = 1000000000
test: lint test-notebooks
	$(BIN)/pytest -q -n 2 --dist worksteal

# The packages whose tests need no study, in about a minute. Or: make test-fast PACKAGES="nets models"
PACKAGES = config datasets split split_folder transfer
test-fast: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/pytest -q -n 2 --dist worksteal tests/test_structure.py $(addprefix tests/lib/,$(PACKAGES))

test-notebook: .venv/has-test  ## make test-notebook NB=nbs/lib/split/tree.ipynb
	@test -f "$(NB)" || { echo "Name a notebook: make test-notebook NB=nbs/lib/split/tree.ipynb"; exit 2; }
	runs=$$(mktemp -d) && trap 'rm -rf "$$runs"' EXIT && \
		FINET_QUIET=1 FINET_RUNS=$$runs $(BIN)/nbdev-test --n-workers 0 "$(NB)"

# pytest runs the experiments and the guides, some of them among the slow tests.
test-notebooks: export MPLBACKEND = agg
test-notebooks: .venv/has-test
	runs=$$(mktemp -d) && trap 'rm -rf "$$runs"' EXIT && \
		FINET_QUIET=1 FINET_RUNS=$$runs $(BIN)/nbdev-test --n-workers 2 --skip-folder-re '^([_.]|guides)'

test-slow: .venv/has-test
	$(BIN)/pytest -q -m slow

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/export.py --check
	$(BIN)/mypy

export: .venv/has-docs  ## after editing a notebook
	$(BIN)/ruff format .
	$(BIN)/python .ci/export.py
	$(BIN)/python docs/tools/pages.py

digests: export  ## for maintainers: declare that the code as it stands is the release
	$(BIN)/python .ci/digests.py

outputs: .venv/has-test  ## run the notebooks and the manual's commands, and keep what they show
	$(BIN)/python docs/tools/outputs.py
	$(BIN)/python docs/tools/transcripts.py
	$(BIN)/python docs/tools/pages.py

bench: .venv/has-bench  ## make bench ARGS="probe bucbam --device cuda"
	$(BIN)/python -m benchmarks $(ARGS)

# Each target installs only what it needs. has-lab stands for the extra `lab`, and so on.
.venv/has-%: settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.$(if $(filter finet,$*),,[$*])'
	touch $@

.venv/quarto: | .venv/has-docs
	@command -v micromamba >/dev/null || { echo "Install Quarto (quarto.org), or micromamba."; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge quarto
