name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
      attestations: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: The tag must be the version
        run: test "$(python -m afclaude --version)" = "afclaude ${GITHUB_REF_NAME#v}"
      - run: |
          pip install build
          python -m build --outdir dist/pypi
          python zipapp/build.py dist/archive/afclaude.pyz
          cd dist/archive
          sha256sum afclaude.pyz > afclaude.pyz.sha256
      - uses: actions/attest-build-provenance@v3
        with:
          subject-path: dist/archive/afclaude.pyz
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  pypi:
    needs: build
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: pypi

  github:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" archive/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
