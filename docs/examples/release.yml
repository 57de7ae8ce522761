# Builds a release in staging, with each job of kbake.toml on a runner of its own. It then scans the
# build, and promotes those very bytes as production.toml says. It goes in .github/workflows/.
#
# It reads these repository variables:
#   KBAKE_URL        where your copy of `make dist`'s tarball is
#   RELEASE_ROLE     an AWS role that this repository may assume, for staging
#   PRODUCTION_ROLE  one that may read staging and write production
#   SIGN_KEY         awskms:///ARN, whose public key is cosign.pub; without it, cosign signs with no key
name: release

on:
  workflow_dispatch:

concurrency: release

permissions:
  contents: read
  id-token: write

env:
  KBAKE_URL: ${{ vars.KBAKE_URL }}
  SIGN_KEY: ${{ vars.SIGN_KEY }}

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
      first: ${{ steps.plan.outputs.first }}
    steps:
      - uses: actions/checkout@v4
      - &install
        name: Install kbake
        run: |
          curl --fail --location --retry 5 "$KBAKE_URL" |
            sudo tar -xz --strip-components=1 -C /usr/local
      - &namespaces
        # Since 24.04, AppArmor lets an ordinary user do nothing in a user namespace.
        name: Allow user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - &login
        uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.RELEASE_ROLE }}
          aws-region: us-east-1
      # A release.lock in the repository is followed. With none, this writes one.
      - id: plan
        run: |
          kbake release --plan --json >plan.json
          jq --raw-output '"jobs=\([.jobs[].id])", "first=\(.first // "")"' plan.json >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: lock
          path: release.lock

  # With `cluster = true` under [verify], the other jobs wait for this one. Fetch its `images` here.
  first:
    needs: plan
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - &lock
        uses: actions/download-artifact@v4
        with:
          name: lock
      - *install
      - *namespaces
      - &qemu
        name: Install QEMU, and open KVM to it
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends qemu-system-x86 qemu-utils ovmf
          if [ -e /dev/kvm ]; then sudo chmod a+rw /dev/kvm; fi
      - *login
      - if: needs.plan.outputs.first
        run: kbake release --only "$JOB"
        env:
          JOB: ${{ needs.plan.outputs.first }}

  job:
    needs: [plan, first]
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        id: ${{ fromJSON(needs.plan.outputs.jobs) }}
    steps:
      - uses: actions/checkout@v4
      - *lock
      - *install
      - *namespaces
      - *qemu
      - *login
      - run: kbake release --only "$JOB"
        env:
          JOB: ${{ matrix.id }}

  finish:
    needs: job
    runs-on: ubuntu-24.04
    outputs:
      store: ${{ steps.finish.outputs.store }}
      build: ${{ steps.finish.outputs.build }}
    steps:
      - uses: actions/checkout@v4
      - *lock
      - *install
      - *login
      - id: finish
        run: |
          kbake release --only finish ${SIGN_KEY:+--sign-key "$SIGN_KEY"}
          cat out/release/release.md >>"$GITHUB_STEP_SUMMARY"
          jq --raw-output '"store=\(.destinations[0] | rtrimstr("/"))", "build=\(.version)/\(.build)"' \
            out/release/release.json >>"$GITHUB_OUTPUT"
      - &cosign
        if: vars.SIGN_KEY == ''
        uses: sigstore/cosign-installer@v4.0.0
      - name: Sign with this workflow's identity
        if: vars.SIGN_KEY == ''
        run: |
          cosign sign-blob --yes --bundle release.json.sigstore.json out/release/release.json
          kbake upload release.json.sigstore.json "$FOLDER" --force
        env:
          FOLDER: ${{ steps.finish.outputs.store }}/${{ steps.finish.outputs.build }}

  scan:
    needs: finish
    runs-on: ubuntu-24.04
    env: &build
      STORE: ${{ needs.finish.outputs.store }}
      BUILD: ${{ needs.finish.outputs.build }}
    steps:
      - *login
      - id: grype
        uses: anchore/scan-action/download-grype@v6
      - name: Stop at a serious flaw that has a fix
        run: |
          aws s3 cp "$STORE/$BUILD/release.json" .
          jq --raw-output '.files[] | select(.key | endswith(".spdx.json")) | "\(.key) \(.digest)"' release.json >sboms
          test -s sboms
          while read -r key digest; do
            aws s3 cp "$STORE/$key" sbom.json
            echo "${digest#sha256:}  sbom.json" | sha256sum --check
            "$GRYPE" sbom:sbom.json --fail-on high --only-fixed </dev/null
          done <sboms
        env:
          GRYPE: ${{ steps.grype.outputs.cmd }}

  promote:
    needs: [finish, scan]
    runs-on: ubuntu-24.04
    # Give this environment required reviewers to have a person approve each promotion.
    environment: production
    env: *build
    steps:
      - uses: actions/checkout@v4
      - *install
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.PRODUCTION_ROLE }}
          aws-region: us-east-1
      - *cosign
      - name: Check the workflow's signature
        if: vars.SIGN_KEY == ''
        run: |
          aws s3 cp "$STORE/$BUILD/" . --recursive --exclude '*' --include 'release.json*'
          cosign verify-blob release.json --bundle release.json.sigstore.json \
            --certificate-identity "$GITHUB_SERVER_URL/$GITHUB_WORKFLOW_REF" \
            --certificate-oidc-issuer https://token.actions.githubusercontent.com
      - run: kbake builds promote "$STORE" "$BUILD" --config production.toml ${SIGN_KEY:+--key cosign.pub}
