name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read
  packages: write

jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Name the release
        run: |
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "TAG=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          grep -qxF "version: ${GITHUB_REF_NAME#v}" helm/nodekeeper/Chart.yaml ||
            { echo "the tag is not the version: see docs/releases.md"; exit 1; }
      - name: Publish
        env:
          # Both are optional. See docs/releases.md.
          COSIGN_PRIVATE_KEY: ${{ secrets.COSIGN_PRIVATE_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
        run: >-
          make release PLATFORMS=linux/amd64,linux/arm64
          SIGNING_KEY="${COSIGN_PRIVATE_KEY:+env://COSIGN_PRIVATE_KEY}"
