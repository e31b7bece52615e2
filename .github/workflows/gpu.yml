name: GPU

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      new_baseline:
        description: Make this run the baseline, if it passes
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  gpu:
    # A fork's code must never reach a self-hosted machine. A fork can edit this line too, so also have the
    # repository's Actions settings require approval for all outside contributors.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install
        run: python3 -m venv .venv && .venv/bin/pip install --quiet -e '.[dev]' && .venv/bin/invoke doctor
      # Times compare only on one card, so the baseline stays on the runner.
      - name: Fetch the baseline
        if: ${{ !inputs.new_baseline }}
        run: |
          mkdir -p runs
          if [ -d "$RUNNER_TOOL_CACHE/triton-mm-baseline" ]; then cp -r "$RUNNER_TOOL_CACHE/triton-mm-baseline" runs/baseline; fi
      - name: pytest --require-gpu, a short sweep, its report, and compare
        run: .venv/bin/invoke test --gpu --baseline runs/baseline --out runs/gpu-ci
      - name: Keep the baseline
        if: github.ref == 'refs/heads/main'
        run: rm -rf "$RUNNER_TOOL_CACHE/triton-mm-baseline" && cp -r runs/baseline "$RUNNER_TOOL_CACHE/triton-mm-baseline"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gpu-ci
          path: runs/gpu-ci # junit.xml, the sweep and its report
