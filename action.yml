name: retain
description: Lints, format-checks and tests retention policies, and shows which sessions a change affects.

inputs:
  path:
    description: The folder of policies, or one policy.
    default: policies
  deny-warnings:
    description: Whether a warning fails the job. One that a hold has ended never does.
    default: "false"
  fixture:
    description: Files that `retain capture` wrote, one on each line. With them, each changed policy is compared with its version in `base`.
    default: ""
  base:
    description: The revision to compare with, which the checkout must have.
    default: ${{ github.event.pull_request.base.sha }}
  fail-if-removes-more:
    description: Whether the job fails when a session loses more, a hold is weaker, or the fixture cannot show the change.
    default: "false"
  fail-if-keeps-more:
    description: Whether the job fails when a session loses less, a hold is stronger, or a mandatory rule is dropped.
    default: "false"

outputs:
  report:
    description: The path of the comparison in Markdown. The file is empty if no policy changed.
    value: ${{ steps.compare.outputs.report }}

runs:
  using: composite
  steps:
    # A release has wheels, which install in seconds. Any other revision of this action is built from its source.
    - name: Install retain
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        GH_REPO: ${{ github.action_repository }}
        REVISION: ${{ github.action_ref }}
      run: |
        command -v retain && exit
        tag=v$(sed -n 's/^version = "\(.*\)"$/\1/p' "$GITHUB_ACTION_PATH/Cargo.toml")
        root=$(mktemp -d "$RUNNER_TEMP/retain-XXXXXX")
        echo "$root/bin" >> "$GITHUB_PATH"
        if [[ -n $REVISION && ($REVISION == "$tag" || $REVISION == "$(gh api "repos/$GH_REPO/commits/$tag" --jq .sha)") ]] &&
          gh release download "$tag" --pattern "*$(uname -m).whl" --dir "$root/wheels"; then
          python3 -m pip install --quiet --no-index --find-links "$root/wheels" --target "$root" retain-cli && exit
        fi
        rustup toolchain install stable --profile minimal
        cargo +stable install --locked --root "$root" --path "$GITHUB_ACTION_PATH/cli"

    # Before the tests, so that a stale snapshot does not hide what the change does.
    - name: Compare
      id: compare
      if: inputs.fixture != '' && inputs.base != ''
      shell: bash
      env:
        POLICIES: ${{ inputs.path }}
        FIXTURE: ${{ inputs.fixture }}
        BASE: ${{ inputs.base }}
        STRICT: >-
          ${{ inputs.fail-if-removes-more == 'true' && '--fail-if-removes-more' || '' }}
          ${{ inputs.fail-if-keeps-more == 'true' && '--fail-if-keeps-more' || '' }}
      run: |
        report=$(mktemp "$RUNNER_TEMP/retain-XXXXXX")
        echo "report=$report" >> "$GITHUB_OUTPUT"
        read -ra flags <<< "$STRICT"
        while IFS= read -r fixture; do [[ -z $fixture ]] || flags+=(--fixture="$fixture"); done <<< "$FIXTURE"
        status=0
        retain diff --only-changed --format=markdown "${flags[@]}" -- "$BASE:$POLICIES" "$POLICIES" > "$report" || status=1
        tee -a "$GITHUB_STEP_SUMMARY" < "$report"
        exit "$status"

    - name: Check
      if: ${{ !cancelled() }}
      shell: bash
      env:
        POLICIES: ${{ inputs.path }}
        STRICT: ${{ inputs.deny-warnings == 'true' && '--deny-warnings' || '' }}
      run: |
        status=0
        retain lint --format=github ${STRICT:+"$STRICT"} -- "$POLICIES" || status=1
        retain fmt --check -- "$POLICIES" || status=1
        if [[ -f ${POLICIES%.kdl}.test.kdl || -n $(find -H "$POLICIES" -name '*.test.kdl') ]]; then
          retain test -- "$POLICIES" || status=1
        else
          echo "::notice title=retain::No policy has tests. Those of NAME.kdl go beside it, in NAME.test.kdl."
        fi
        exit "$status"
