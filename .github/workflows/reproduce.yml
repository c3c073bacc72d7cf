name: Reproduce an OOM

on:
  workflow_dispatch:
    inputs:
      arguments:
        description: Arguments for the reproduce_oom session, such as "--us --memory 6GiB --verify"
        type: string
        default: ""

permissions:
  contents: read

jobs:
  reproduce_oom:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      - env:
          ARGUMENTS: ${{ inputs.arguments }}
        run: |
          read -ra arguments <<< "$ARGUMENTS"
          exec uvx --python 3.11 nox -s reproduce_oom -- "${arguments[@]}"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: reproduce_oom
          path: lowtide-results
