#!/usr/bin/env bash
# Builds the last release from git, unless it has been built already, and prints the path of its binary.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh

commit=9e3be69
home=$PWD/target/released/$commit
if [[ ! -x $home/target/debug/muster ]]; then
    git cat-file -e "$commit^{commit}" 2>/dev/null || { say "This needs commit $commit. Run: git fetch --unshallow" && exit 1; }
    say "Building commit $commit in $home"
    mkdir -p "$home"
    git archive "$commit" | tar -x -C "$home"
    # Cargo finds this checkout's .cargo/config.toml above that folder, and so the prebuilt RocksDB.
    (cd "$home" && cargo build --locked --package muster --target-dir target)
fi
echo "$home/target/debug/muster"
