#!/usr/bin/env bash
# Installs, builds and runs the tests. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")"
node scripts/setup.mjs
trap 'node scripts/old-node.mjs' EXIT
npx vitest run "$@"
