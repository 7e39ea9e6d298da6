# Reviews each pull request that touches a policy. Copy this to .github/workflows/, and replace OWNER and VERSION with
# the place and the tag of retain's repository.
name: Retention policies

on:
  pull_request:
    paths: ["policies/**", "snapshots/policies/**"]

permissions:
  contents: read
  pull-requests: write

jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false

      - id: retain
        uses: OWNER/retain@VERSION
        with:
          fixture: policies/sessions.json
          deny-warnings: true

      # A pull request from a fork cannot be commented on; the job's summary has the same text.
      - name: Comment
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          REPORT: ${{ steps.retain.outputs.report }}
        run: |
          if [[ -s $REPORT ]]; then
            gh pr comment "$NUMBER" --body-file "$REPORT" --edit-last --create-if-none
          fi
