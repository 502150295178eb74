name: Set up
description: Put nox on PATH, and let cells have namespaces of their own.
runs:
  using: composite
  steps:
    - if: runner.environment == 'github-hosted'
      uses: actions/setup-python@v7
      with:
        python-version: "3.11"
    # Ubuntu 24.04 refuses them to ordinary users. A self-hosted runner is set up once, by its owner.
    - if: runner.environment == 'github-hosted'
      shell: bash
      run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
    - shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/nox"
        "$RUNNER_TEMP/nox/bin/pip" install --quiet nox
        echo "$RUNNER_TEMP/nox/bin" >> "$GITHUB_PATH"
