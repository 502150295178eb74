# docs/action.md is the manual. No input is put into a script's text: each reaches it as a variable.
name: Repro Matrix
description: Run bug scenarios on this checkout, on emulated or real devices, and write the job's summary.

inputs:
  scenarios:
    description: Ids of shipped scenarios, and folders that hold scenarios at any depth. Spaces or lines part them.
    required: true
  mode:
    description: With `run`, each scenario must give `expect`. With `verify`, it must also reproduce on the merge base.
    default: run
  expect:
    description: The verdict that each scenario must give, in the mode `run`.
    default: passed
  checkout:
    description: The folder of the checkout.
    default: .
  at:
    description: Releases to install beside the checkout, such as `vllm==0.9.1`.
    default: ""
  variant:
    description: Run only this variant.
    default: ""
  hardware:
    description: Run only on real `cuda` or `ascend` devices.
    default: ""
  name:
    description: Tells apart the caches and the artifacts of several uses in one repository.
    default: repro-matrix

outputs:
  results:
    description: The folder that has the results and their site.
    value: ${{ steps.install.outputs.folder }}/results

runs:
  using: composite
  steps:
    - id: python
      if: runner.environment == 'github-hosted'
      uses: actions/setup-python@v7
      with:
        python-version: "3.11"
        update-environment: false

    # Ubuntu 24.04 refuses namespaces to ordinary users. A self-hosted runner is set up once, by its owner.
    - if: runner.environment == 'github-hosted'
      shell: bash
      run: sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0

    # With -I, no module of the checkout is imported in place of Python's own.
    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        folder="$RUNNER_TEMP/repro-matrix"
        rm -rf "$folder/results" "$folder/nights"
        "${PYTHON:-python3}" -I -m venv "$folder/tool"
        "$folder/tool/bin/python" -I -m pip install --quiet --no-compile "$GITHUB_ACTION_PATH"
        echo "folder=$folder" >> "$GITHUB_OUTPUT"

    # A self-hosted runner keeps its own cache on its disk.
    - if: runner.environment == 'github-hosted'
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.install.outputs.folder }}/cache
        key: ${{ inputs.name }}-cache-${{ runner.arch }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-cache-${{ runner.arch }}-
    - if: github.event_name == 'schedule'
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.install.outputs.folder }}/nights
        key: ${{ inputs.name }}-nights-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-nights-

    - id: run
      shell: bash
      env:
        FOLDER: ${{ steps.install.outputs.folder }}
        INPUT_SCENARIOS: ${{ inputs.scenarios }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_EXPECT: ${{ inputs.expect }}
        INPUT_CHECKOUT: ${{ inputs.checkout }}
        INPUT_AT: ${{ inputs.at }}
        INPUT_VARIANT: ${{ inputs.variant }}
        INPUT_HARDWARE: ${{ inputs.hardware }}
      run: |
        if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
          export REPRO_CACHE="$FOLDER/cache" REPRO_CACHE_GB="${REPRO_CACHE_GB:-8}"
        fi
        "$FOLDER/tool/bin/repro" action --folder "$FOLDER"

    # Only code that the repository's own people have pushed may fill a cache that later jobs run from.
    - if: >-
        !cancelled() && steps.run.outcome != 'skipped' && runner.environment == 'github-hosted' &&
        (github.event_name == 'schedule' || github.event_name == 'push' || github.event_name == 'workflow_dispatch')
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.install.outputs.folder }}/cache
        key: ${{ inputs.name }}-cache-${{ runner.arch }}-${{ github.run_id }}-${{ github.run_attempt }}
    - if: "!cancelled() && steps.run.outcome != 'skipped' && github.event_name == 'schedule'"
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.install.outputs.folder }}/nights
        key: ${{ inputs.name }}-nights-${{ github.run_id }}-${{ github.run_attempt }}
    - if: "!cancelled() && steps.run.outcome != 'skipped'"
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.name }}-${{ github.job }}
        path: ${{ steps.install.outputs.folder }}/results
        if-no-files-found: ignore
        overwrite: true
        retention-days: 14
