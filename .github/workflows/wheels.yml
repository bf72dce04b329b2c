name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths:
      - .github/workflows/wheels.yml
      - core-rs/**
      - pyproject.toml
      - requirements.lock
      - services/sandbox/proveout_sandbox/providers/local/**
      - tools/*.py
      - tools/build_wheel
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test -f "dist/proveout-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-source
          path: dist/*.tar.gz
          if-no-files-found: error

  # Every wheel holds both, since a Docker engine or a cloud need not be like the user's machine.
  linux-guest:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          python3 tools/build_native.py guest
          cp core-rs/python/proveout_core/proveout-guest "proveout-guest-linux-$(uname -m)"
      - uses: actions/upload-artifact@v4
        with:
          name: guest-${{ matrix.runner }}
          path: proveout-guest-linux-*
          if-no-files-found: error

  wheel:
    needs: [sdist, linux-guest]
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: dist-source
          path: source
      - uses: actions/download-artifact@v4
        with:
          pattern: guest-*
          merge-multiple: true
          path: guests
      - name: Build from the sdist
        run: tools/build_wheel source/*.tar.gz guests dist
      - name: Install and try it, with Docker
        if: runner.os == 'Linux'
        run: python tools/check_wheel.py dist/*.whl --docker busybox
      - name: Install and try it
        if: runner.os == 'macOS'
        run: python tools/check_wheel.py dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error
