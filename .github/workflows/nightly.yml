# docs/nightly.md explains this workflow, and how to set up its runners.
name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

# For each runner. The rest of a job's 240 minutes is for setting up and uploading.
env:
  BUDGET: ${{ vars.REPRO_NIGHT_BUDGET || '210m' }}

# Last night's job may still be queued for a runner that never came.
concurrency:
  group: nightly
  cancel-in-progress: true

jobs:
  emulated:
    name: cells on emulated devices, part ${{ matrix.part }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        part: [1, 2, 3, 4]
    env:
      REPRO_CACHE_GB: "10"
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - uses: actions/cache/restore@v6
        with:
          path: reports/nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - run: nox -s nightly -- --budget "$BUDGET" --shard ${{ matrix.part }}/${{ strategy.job-total }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: results-emulated-${{ matrix.part }}
          path: |
            reports/tonight
            !reports/tonight/site
          overwrite: true
          retention-days: 14

  operators:
    name: new and changed operators
    runs-on: ubuntu-24.04
    env:
      REPRO_CACHE_GB: "10"
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: nox -s operators -- news

  cuda:
    name: cells on cuda
    if: vars.REPRO_CUDA_RUNNER == 'true'
    runs-on: [self-hosted, linux, cuda]
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - uses: actions/cache/restore@v6
        with:
          path: reports/nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - run: nox -s nightly -- --budget "$BUDGET" --hardware cuda -n 4
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: results-cuda
          path: |
            reports/tonight
            !reports/tonight/site
          overwrite: true
          retention-days: 14

  ascend:
    name: cells on ascend
    if: vars.REPRO_ASCEND_RUNNER == 'true'
    runs-on: [self-hosted, linux, ascend]
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - uses: actions/cache/restore@v6
        with:
          path: reports/nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - run: nox -s nightly -- --budget "$BUDGET" --hardware ascend -n 4
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: results-ascend
          path: |
            reports/tonight
            !reports/tonight/site
          overwrite: true
          retention-days: 14

  # It does not `need` the self-hosted jobs. One that no runner takes stays queued for a day or more,
  # whatever its timeout-minutes, and would hold this one up for as long. It waits for them by itself.
  publish:
    needs: emulated
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    permissions:
      actions: read
      contents: read
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - run: nox -s await_runners
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          path: reports/tonight
      - uses: actions/cache/restore@v6
        with:
          path: reports/nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      # With last night's site, only the new pages are written. Its own cache spares the runners the download.
      - uses: actions/cache/restore@v6
        with:
          path: reports/site
          key: site-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: site-
      # Without GitHub Pages, the summary and the artifacts are still made.
      - id: pages
        uses: actions/configure-pages@v6
        continue-on-error: true
      - id: merge
        run: nox -s publish
      - uses: actions/cache/save@v6
        with:
          path: reports/nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/cache/save@v6
        with:
          path: reports/site
          key: site-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-pages-artifact@v5
        with:
          name: site-${{ github.run_attempt }}
          path: reports/site
      - id: deploy
        if: steps.pages.outcome == 'success'
        uses: actions/deploy-pages@v5
        with:
          artifact_name: site-${{ github.run_attempt }}
      # Last, as it fails when there is news.
      - if: ${{ !cancelled() && steps.merge.outcome == 'success' }}
        run: nox -s changes
        env:
          SITE_URL: ${{ steps.pages.outputs.base_url }}
