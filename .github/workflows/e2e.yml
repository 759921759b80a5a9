name: End to end

on:
  push:
    branches: [main]
  pull_request:
    paths: [helm/**, Dockerfile, docker-compose.test.yml, tests/e2e/**, requirements.lock]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # A test upgrades from the first release.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: helm/kind-action@v1
        with:
          version: v0.31.0
          install_only: true
      - name: Install Alertmanager and amtool, which the tests copy into an image
        run: |
          sudo apt-get update -qq
          sudo apt-get install -yqq prometheus-alertmanager
      - run: tools/kind-up.sh
      - run: make e2e REGISTRY=localhost:5000
