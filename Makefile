PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/installed
export FINET_RUNS ?= $(CURDIR)/runs

# Quarto builds the site. If it is not installed, micromamba gets it from conda-forge.
QUARTO_ENV := $(if $(shell command -v quarto),,.venv/quarto)
QUARTO := $(if $(QUARTO_ENV),micromamba run -p $(CURDIR)/$(QUARTO_ENV) quarto,quarto)

.PHONY: reproduce lab docs test test-notebooks test-slow lint export outputs bench

reproduce: $(VENV)  ## make reproduce ARGS="--profile mini"
	$(BIN)/finet reproduce $(ARGS)

lab: $(VENV)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab \
		--LabApp.default_url=/lab/tree/nbs/index.ipynb --LabApp.app_settings_dir=docs/lab $(ARGS)

docs: $(VENV) $(QUARTO_ENV)  ## the site, in _site/
	$(BIN)/python docs/tools/website.py $(QUARTO)

test: export OMP_NUM_THREADS = 1
test: export MPLBACKEND = agg
test: lint test-notebooks
	$(BIN)/pytest -q -n 2 --dist worksteal

# pytest runs the experiments and the guides, each twice.
test-notebooks: export MPLBACKEND = agg
test-notebooks: $(VENV)
	runs=$$(mktemp -d) && trap 'rm -rf "$$runs"' EXIT && \
		FINET_QUIET=1 FINET_RUNS=$$runs $(BIN)/nbdev-test --n-workers 2 --skip-folder-re '^([_.]|guides)'

test-slow: $(VENV)
	$(BIN)/pytest -q -m slow

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/check_export.py
	$(BIN)/mypy

export: $(VENV)  ## after editing a notebook
	$(BIN)/ruff format -q .
	find finet -name '*.py' -delete
	$(BIN)/nbdev-export
	$(BIN)/python docs/tools/pages.py

outputs: $(VENV)  ## run the notebooks, and keep their outputs in them
	$(BIN)/python docs/tools/outputs.py
	$(BIN)/python docs/tools/pages.py

bench: $(VENV)  ## make bench ARGS="probe bucbam --device cuda"
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV): settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/quarto: | $(VENV)
	@command -v micromamba >/dev/null || { echo "Install Quarto (quarto.org), or micromamba."; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge quarto
