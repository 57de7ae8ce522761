# Runs each job of kbake.toml on a runner of its own. It goes in .github/workflows/.
#
# It reads two repository variables: KBAKE_URL, where your copy of `make dist`'s tarball is, and
# RELEASE_ROLE, an AWS role that this repository may assume.
name: release

on:
  workflow_dispatch:

concurrency: release

permissions:
  contents: read
  id-token: write

env:
  KBAKE_URL: ${{ vars.KBAKE_URL }}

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
    steps:
      - uses: actions/checkout@v4
      - *lock
      - *install
      - *login
      - run: |
          kbake release --only finish
          cat out/release/release.md >>"$GITHUB_STEP_SUMMARY"
