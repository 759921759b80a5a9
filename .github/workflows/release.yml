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
      - name: Push the images
        run: make images BUILD='docker buildx build --push --platform linux/amd64,linux/arm64'
      - name: Push the chart
        run: |
          sed -i "s|imageRegistry: .*|imageRegistry: $REGISTRY|; s|imageTag: .*|imageTag: \"$TAG\"|" helm/nodekeeper/values.yaml
          helm package helm/nodekeeper --version "$TAG" --app-version "$TAG"
          helm push "nodekeeper-$TAG.tgz" "oci://$REGISTRY/charts"
