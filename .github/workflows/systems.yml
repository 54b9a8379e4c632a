# Untried: this workflow has never run.
name: Other systems

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  quick:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    env:
      MPLBACKEND: agg
      OMP_NUM_THREADS: "1"
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --editable ".[test]"
      - run: pytest -q -n 2 tests/test_structure.py tests/test_windows.py tests/lib/{config,datasets,split,split_folder,transfer}
      - run: finet reproduce --profile demo -p setting main --methods SpeNet,SpeFiNet --seeds 1 -p epochs 2
