# Run a country's YAML suite with lowtide: plan, a matrix of shards, and one merged report.
name: lowtide suite

on:
  workflow_call:
    inputs:
      lowtide:
        description: The pip requirement that installs lowtide, such as a git URL with a commit.
        type: string
        required: true
      install:
        description: The pip arguments that install the country, separated by spaces.
        type: string
        default: -e .
      shards:
        description: How many runners share the suite.
        type: number
        default: 2
      arguments:
        description: More arguments for `lowtide run`, separated by spaces.
        type: string
        default: ""
      python-version:
        type: string
        default: "3.12"
      runs-on:
        type: string
        default: ubuntu-latest
      name:
        description: The prefix of the artifacts and the cache. Each call in one run needs its own.
        type: string
        default: lowtide

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  LOWTIDE: ${{ inputs.lowtide }}
  INSTALL: ${{ inputs.install }}
  PYTHON_VERSION: ${{ inputs.python-version }}

jobs:
  plan:
    runs-on: ${{ inputs.runs-on }}
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      - name: Install
        run: |
          uv venv --python "$PYTHON_VERSION" "$RUNNER_TEMP/venv"
          read -ra country <<< "$INSTALL"
          uv pip install --python "$RUNNER_TEMP/venv" --compile-bytecode "$LOWTIDE" "${country[@]}"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      # Restored once and handed on, because shards that saw different durations would not merge.
      - uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: lowtide-durations
          key: ${{ inputs.name }}-${{ inputs.runs-on }}-results-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ inputs.name }}-${{ inputs.runs-on }}-results-
      - name: Plan
        id: plan
        env:
          SHARDS: ${{ inputs.shards }}
        run: |
          # Status 1 is an unreadable file. A shard will report it, and the other files still run.
          matrix=$(lowtide plan --matrix "$SHARDS" --out lowtide-durations) || [ $? -eq 1 ]
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ inputs.name }}-plan
          path: lowtide-durations
          overwrite: true

  shard:
    needs: plan
    runs-on: ${{ inputs.runs-on }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      - name: Install
        run: |
          uv venv --python "$PYTHON_VERSION" "$RUNNER_TEMP/venv"
          read -ra country <<< "$INSTALL"
          uv pip install --python "$RUNNER_TEMP/venv" --compile-bytecode "$LOWTIDE" "${country[@]}"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.name }}-plan
          path: lowtide-durations
      - name: Run
        env:
          SHARD: ${{ matrix.shard }}
          ARGUMENTS: ${{ inputs.arguments }}
        run: |
          read -ra more <<< "$ARGUMENTS"
          if [ -f lowtide-durations/results.json ]; then more+=(--durations lowtide-durations); fi
          # exec, because a cancellation signals only the step's first process.
          exec lowtide run "${more[@]}" --shard "$SHARD" --out lowtide-results
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: ${{ inputs.name }}-shard-${{ strategy.job-index }}
          path: lowtide-results
          overwrite: true

  report:
    needs: [plan, shard]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ${{ inputs.runs-on }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      - name: Install
        run: |
          uv venv --python "$PYTHON_VERSION" "$RUNNER_TEMP/venv"
          read -ra country <<< "$INSTALL"
          uv pip install --python "$RUNNER_TEMP/venv" --compile-bytecode "$LOWTIDE" "${country[@]}"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ inputs.name }}-shard-*
          path: lowtide-shards
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.name }}-plan
          path: lowtide-baseline
      - name: Merge
        run: |
          mkdir -p lowtide-shards
          more=()
          if [ -f lowtide-baseline/results.json ]; then more+=(--baseline lowtide-baseline); fi
          exec lowtide report lowtide-shards "${more[@]}" --out lowtide-results
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: ${{ inputs.name }}-report
          path: lowtide-results
          overwrite: true
      - name: Keep the durations
        run: |
          mkdir -p lowtide-durations
          cp lowtide-results/results.json lowtide-durations/
      - uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: lowtide-durations
          key: ${{ inputs.name }}-${{ inputs.runs-on }}-results-${{ github.run_id }}-${{ github.run_attempt }}
