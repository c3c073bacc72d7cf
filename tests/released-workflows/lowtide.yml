name: YAML suite
on:
  push:
    branches: ["main"]
  pull_request:
permissions:
  contents: read
jobs:
  suite:
    uses: ./.github/workflows/lowtide-suite.yml
    with:
      lowtide: "lowtide @ file:///lowtide"
      python-version: "3.12"
      install: "-e ."
      prepare: ""
      shards: 2
