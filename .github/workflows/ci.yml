name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    # Debian has Chromium as a package, where Ubuntu has only a snap.
    container: rust:1.95-bookworm
    strategy:
      matrix:
        script: [run, installs]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: apt-get update -qq && apt-get install -y -qq python3-venv
      - run: git config --global --add safe.directory '*'
      - run: .ci/${{ matrix.script }}

  wheels:
    runs-on: ${{ matrix.system }}
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
          rust-toolchain: "1.95"
      - name: Run the flagship from the wheel
        shell: bash
        run: |
          pip install --no-index --find-links dist ttft
          ttft run
          python -c "import ttft; assert ttft.run().plots"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.system }}
          path: dist
