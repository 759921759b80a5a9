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
      - uses: azure/setup-helm@v4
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
            { echo "the tag is not the version: see docs/contributing.md"; exit 1; }
      - name: Push the images
        run: make images BUILD='docker buildx build --push --platform linux/amd64,linux/arm64'
      - name: Push the chart
        run: |
          sed -i "s|imageRegistry: .*|imageRegistry: $REGISTRY|" helm/nodekeeper/values.yaml
          helm package helm/nodekeeper
          helm push "nodekeeper-$TAG.tgz" "oci://$REGISTRY/charts"
