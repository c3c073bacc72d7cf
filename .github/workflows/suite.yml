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
        description: The arguments that install the country, for pip or, if locked, for `uv sync`.
        type: string
        default: -e .
      locked:
        description: Whether to install the versions in uv.lock.
        type: boolean
        default: false
      prepare:
        description: Shell commands that must run after the install and before the tests.
        type: string
        default: ""
      shards:
        description: How many runners share the suite.
        type: number
        default: 2
      arguments:
        description: More arguments for `lowtide run`.
        type: string
        default: ""
      affected:
        description: Whether a pull request runs only the cases that it can affect.
        type: boolean
        default: false
      review:
        description: Whether a pull request's summary says what it does to the model's results.
        type: boolean
        default: false
      vectors:
        description: Whether to also run `lowtide vectors`, and fail on a new finding.
        type: boolean
        default: false
      python-version:
        type: string
        default: "3.12"
      runs-on:
        type: string
        default: ubuntu-latest
      timeout-minutes:
        description: How long one shard may take.
        type: number
        default: 360
      retention-days:
        description: How long the shards' journals and logs are kept. The reports follow the repository's setting.
        type: number
        default: 7
      name:
        description: The prefix of the artifacts and the cache. Each call in one run needs its own.
        type: string
        default: lowtide
    secrets:
      env:
        description: Variables for `prepare` and the tests, as a NAME=value on each line.
        required: false

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  LOWTIDE: ${{ inputs.lowtide }}
  INSTALL: ${{ inputs.install }}
  LOCKED: ${{ inputs.locked }}
  PREPARE: ${{ inputs.prepare }}
  ARGUMENTS: ${{ inputs.arguments }}
  AFFECTED: ${{ inputs.affected }}
  REVIEW: ${{ inputs.review }}
  PYTHON_VERSION: ${{ inputs.python-version }}

jobs:
  # This job must see no secret: the runner drops an output that contains any masked text, even "1".
  plan:
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 60
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      artifact: ${{ inputs.name }}-plan-${{ github.run_attempt }}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # A pull request is checked out as a merge, whose first parent is what `review` compares with.
          fetch-depth: 2
      - &uv
        uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      - &install
        name: Install
        run: |
          # xargs splits at spaces and line ends, and heeds quotes.
          words=$(xargs printf '%s\n' <<< "$INSTALL")
          IFS=$'\n' read -rd '' -a country <<< "$words" || true
          export UV_PROJECT_ENVIRONMENT="$RUNNER_TEMP/venv" UV_COMPILE_BYTECODE=1
          uv venv --no-project --python "$PYTHON_VERSION" "$UV_PROJECT_ENVIRONMENT"
          if [ "$LOCKED" = true ]; then
            if [ "$INSTALL" = "-e ." ]; then country=(); fi
            uv sync --python "$PYTHON_VERSION" "${country[@]}"
            country=()
          fi
          if [[ "$ARGUMENTS" == *--coverage* ]]; then country+=(coverage); fi
          uv pip install --python "$UV_PROJECT_ENVIRONMENT" "$LOWTIDE" "${country[@]}"
          echo "$UV_PROJECT_ENVIRONMENT/bin" >> "$GITHUB_PATH"
      # Restored once and handed on, because shards that saw different durations would not merge.
      - uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: lowtide-durations
          key: ${{ inputs.name }}-${{ inputs.runs-on }}-baseline-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ inputs.name }}-${{ inputs.runs-on }}-baseline-
      - name: Plan
        id: plan
        env:
          SHARDS: ${{ inputs.shards }}
        run: |
          # Status 1 is an unreadable file. A shard will report it, and the other files still run.
          plan() { lowtide plan --matrix "$SHARDS" --out lowtide-durations "$@" > /dev/null || [ $? -eq 1 ]; }
          mkdir -p lowtide-durations
          more=()
          if [ -f lowtide-durations/results.json ]; then more+=(--durations lowtide-durations); fi
          if ! errors=$(plan "${more[@]}" 2>&1) && [[ "$errors" == *lowtide-durations/results.json* ]]; then
            rm lowtide-durations/results.json
            echo "::warning title=lowtide::The cached results cannot be read, and were not used."
            plan || [ -n "$PREPARE" ]
          elif [ -n "$errors" ]; then
            echo "$errors"
            # `prepare` does not run here, and may be what makes the missing tests.
            [ -n "$PREPARE" ]
          fi
          matrix=$(seq -s , -f "\"%g/$SHARDS\"" "$SHARDS")
          echo "matrix={\"shard\": [$matrix]}" | tee lowtide-durations/outputs.txt >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ inputs.name }}-plan-${{ github.run_attempt }}
          path: lowtide-durations
          retention-days: ${{ inputs.retention-days }}

  shard:
    needs: plan
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - *checkout
      - *uv
      - *install
      - &prepare
        name: Prepare
        env:
          SECRETS: ${{ secrets.env }}
        run: |
          # The later steps of this job use the same script. It holds no secret itself.
          cat > "$RUNNER_TEMP/export-secrets.sh" <<'SCRIPT'
          export_secrets() {
            local line secret_name="" end_marker="" separator=""
            local assignment='^([A-Za-z_][A-Za-z0-9_]*)=(.*)$' block='^([A-Za-z_][A-Za-z0-9_]*)<<(.+)$'
            # The last line of base64 text looks like an assignment, but continues the value above.
            local padding='^[A-Za-z0-9]*([a-z][A-Za-z0-9]*|=)=$'
            while IFS= read -r line; do
              line=${line%$'\r'}
              if [ -n "$end_marker" ] && [ "$line" = "$end_marker" ]; then
                secret_name="" end_marker=""
                continue
              elif [ -z "$end_marker" ] && [[ "$line" =~ $block ]]; then
                secret_name=${BASH_REMATCH[1]} end_marker=${BASH_REMATCH[2]} separator=""
                export "$secret_name="
                continue
              elif [[ -z "$end_marker" && ! ( -n "$secret_name" && "$line" =~ $padding ) && "$line" =~ $assignment ]]; then
                secret_name=${BASH_REMATCH[1]} line=${BASH_REMATCH[2]} separator=""
                export "$secret_name="
              elif [ -z "$line" ] && [ -z "$end_marker" ]; then
                # An empty line belongs to a value only if more of that value follows.
                separator+=$'\n'
                continue
              elif [ -z "$secret_name" ]; then
                echo "::error title=lowtide::Each variable in the secret env must start with NAME= or NAME<<END."
                return 1
              fi
              # GitHub masks only the secret's whole lines, and so not a value that follows NAME=.
              if [ -n "${line// /}" ]; then echo "::add-mask::${line//%/%25}"; fi
              export "$secret_name=${!secret_name}$separator$line"
              # GitHub masks nothing in an artifact, so lowtide must know what to keep out of it.
              export LOWTIDE_SECRETS="${LOWTIDE_SECRETS:-} $secret_name"
              separator=$'\n'
            done <<< "$1"
            if [ -n "$end_marker" ]; then
              echo "::error title=lowtide::A NAME<<END block in the secret env has no closing line."
              return 1
            fi
          }
          secret_lines=$SECRETS
          unset SECRETS
          export_secrets "$secret_lines"
          SCRIPT
          # shellcheck source=/dev/null
          source "$RUNNER_TEMP/export-secrets.sh"
          bash -eo pipefail -c "$PREPARE"
      - &durations
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ needs.plan.outputs.artifact }}
          path: lowtide-durations
      - name: Run
        env:
          SHARD: ${{ matrix.shard }}
          EVENT: ${{ github.event_name }}
          SECRETS: ${{ secrets.env }}
        run: |
          # shellcheck source=/dev/null
          source "$RUNNER_TEMP/export-secrets.sh"
          words=$(xargs printf '%s\n' <<< "$ARGUMENTS")
          IFS=$'\n' read -rd '' -a more <<< "$words" || true
          if [ -f lowtide-durations/results.json ]; then more+=(--durations lowtide-durations); fi
          if [ "$AFFECTED" = true ] && [ "$EVENT" = pull_request ]; then
            more+=(--affected-since lowtide-durations)
          elif [ "$AFFECTED" = true ] && [ "$EVENT" != merge_group ]; then
            # A merge queue's record would never be kept.
            more+=(--record)
          elif [[ "$AFFECTED" = true || ( "$REVIEW" = true && "$EVENT" != pull_request ) ]] &&
            grep -qsE 'max-(peak|cpu)-growth' - pyproject.toml <<< "$ARGUMENTS"; then
            # A pull request's run makes a record, and is comparable only with runs that do so too.
            more+=(--record)
          fi
          command=(run)
          if [ "$REVIEW" = true ] && [ "$EVENT" = pull_request ]; then
            # The review's own run of the suite gives the verdict, so the suite runs once.
            command=(review --against HEAD^1 --all-must-pass)
          fi
          # exec, because a cancellation signals only the step's first process.
          exec lowtide "${command[@]}" "${more[@]}" --shard "$SHARD" --out lowtide-results
      # Each attempt keeps its own artifact, and the merge takes the newest of each shard.
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: ${{ inputs.name }}-shard-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: lowtide-results
          retention-days: ${{ inputs.retention-days }}

  vectors:
    needs: plan
    if: inputs.vectors
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - *checkout
      - *uv
      - *install
      - *prepare
      - *durations
      - name: Check
        env:
          SHARD: ${{ matrix.shard }}
          SECRETS: ${{ secrets.env }}
        run: |
          # shellcheck source=/dev/null
          source "$RUNNER_TEMP/export-secrets.sh"
          more=()
          if [ -f lowtide-durations/results.json ]; then more+=(--durations lowtide-durations); fi
          if [ -f lowtide-durations/vectors.json ]; then more+=(--baseline lowtide-durations/vectors.json); fi
          # Status 1 is a finding, which the merge will judge.
          lowtide vectors "${more[@]}" --shard "$SHARD" --out lowtide-results || [ $? -eq 1 ]
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: ${{ inputs.name }}-vectors-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: lowtide-results
          retention-days: ${{ inputs.retention-days }}

  # Make this job the required check. It is never skipped, because GitHub counts that as a pass.
  report:
    needs: [plan, shard, vectors]
    if: always()
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 60
    steps:
      - name: Require the plan
        env:
          RESULT: ${{ needs.plan.result }}
        run: |
          echo "The plan job's result is $RESULT."
          [ "$RESULT" = success ]
      - *checkout
      - *uv
      - *install
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ inputs.name }}-shard-*
          path: lowtide-shards
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ needs.plan.outputs.artifact }}
          path: lowtide-baseline
      - name: Merge
        run: |
          mkdir -p lowtide-shards
          more=()
          if [ -f lowtide-baseline/results.json ]; then
            more+=(--baseline lowtide-baseline --optional-baseline)
          fi
          exec lowtide report lowtide-shards "${more[@]}" --out lowtide-results
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: ${{ inputs.name }}-report
          # The shards' own artifacts have the journals and the records.
          path: |
            lowtide-results
            !lowtide-results/journals
            !lowtide-results/records
          overwrite: true
      # A runner that died uploaded nothing, so the merge may have seen an earlier attempt.
      - name: Require every shard
        env:
          RESULT: ${{ needs.shard.result }}
        run: |
          echo "The shard jobs' result is $RESULT."
          [ "$RESULT" = success ]
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        if: ${{ !cancelled() && inputs.vectors }}
        with:
          pattern: ${{ inputs.name }}-vectors-*
          path: lowtide-vectors-shards
      - name: Merge the findings of vectors
        if: ${{ !cancelled() && inputs.vectors }}
        env:
          RESULT: ${{ needs.vectors.result }}
        run: |
          mkdir -p lowtide-vectors-shards
          status=0
          lowtide report lowtide-vectors-shards --out lowtide-vectors || status=$?
          if [ "$status" -eq 1 ] && [ ! -f lowtide-baseline/vectors.json ]; then
            echo "::warning title=lowtide::No earlier findings of vectors are cached, so these fail nothing."
            status=0
          fi
          echo "The vectors jobs' result is $RESULT."
          [ "$status" -eq 0 ] && [ "$RESULT" = success ]
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() && inputs.vectors }}
        with:
          name: ${{ inputs.name }}-report-of-vectors
          path: lowtide-vectors
          overwrite: true
      # Only the default branch saves, because a pull request's own entry would hide every later
      # one of that branch. It saves a red run too, or one missed limit would be missed for good.
      - name: Keep the durations and the record
        id: keep
        if: ${{ !cancelled() }}
        env:
          REF: ${{ github.ref }}
          EVENT: ${{ github.event_name }}
          DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        run: |
          if [[ "$EVENT" == pull_request* ]] || [ "$REF" != "refs/heads/$DEFAULT_BRANCH" ]; then exit 0; fi
          is_whole() { grep -qsE '^\{"format": [0-9]+, "exit_code": [01],' "$1"; }
          if ! is_whole lowtide-results/results.json; then exit 0; fi
          mkdir lowtide-durations
          cp lowtide-results/results.json lowtide-durations/
          if [ -d lowtide-results/records ]; then cp -r lowtide-results/records lowtide-durations/; fi
          for findings in lowtide-baseline/vectors.json lowtide-vectors/results.json; do
            if is_whole "$findings"; then cp "$findings" lowtide-durations/vectors.json; fi
          done
          echo "kept=true" >> "$GITHUB_OUTPUT"
      - uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        if: ${{ !cancelled() && steps.keep.outputs.kept == 'true' }}
        with:
          path: lowtide-durations
          key: ${{ inputs.name }}-${{ inputs.runs-on }}-baseline-${{ github.run_id }}-${{ github.run_attempt }}
