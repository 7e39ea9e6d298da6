name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    # The tests of full disks and of other users need root and mounts.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup component add clippy rustfmt
      - run: apt-get update && apt-get install --yes python3-venv nodejs npm
      - run: .ci/run

  macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal
      - run: cargo +1.95 test --workspace --locked
