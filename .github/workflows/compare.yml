name: Compare with the newest clients

on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:
    inputs:
      claude-code:
        description: Version of Claude Code
        default: latest
      codex:
        description: Version of Codex
        default: latest

permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python scripts/test.py --compare --claude-code "$CLAUDE_CODE" --codex "$CODEX"
        env:
          CLAUDE_CODE: ${{ inputs.claude-code || 'latest' }}
          CODEX: ${{ inputs.codex || 'latest' }}
