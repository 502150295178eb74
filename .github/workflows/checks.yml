# Hosted runners only: a pull request's code must never reach a self-hosted one.
name: Checks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.session }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        session: [lint, tests, cluster, smoke, plans]
    env:
      REPRO_CACHE_GB: "10"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: nox -s ${{ matrix.session }}
