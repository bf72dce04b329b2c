name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            core-rs/target
          key: rust-${{ hashFiles('core-rs/Cargo.lock') }}
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # As root, because debootstrap builds the image for the Docker tests.
      - name: Lint and test
        run: |
          sudo env "PATH=$PATH" "HOME=$HOME" bash .ci/run
          sudo chown -R "$USER" ~/.cargo core-rs/target
