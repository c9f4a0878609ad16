name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: cpg/replica/go.mod
          cache-dependency-path: "**/go.sum"
      # The test clusters live in namespaces, which Ubuntu allows only root to make.
      - run: sudo env "PATH=$PATH" "HOME=$HOME" .ci/run
