name: Nightly

on:
  schedule:
    - cron: "43 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nightly:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        # Selection observes code in one way on 3.11, and in another on later versions.
        python: ["3.11", "3.14"]
        arguments: [nightly, differential, differential -- --selecting 25]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      - env:
          PYTHON_VERSION: ${{ matrix.python }}
          ARGUMENTS: ${{ matrix.arguments }}
        run: |
          read -ra words <<< "$ARGUMENTS"
          exec uvx --python "$PYTHON_VERSION" nox -s "${words[@]}"
