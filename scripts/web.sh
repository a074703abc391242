#!/usr/bin/env bash
# "build" makes web/dist from web/src. "check" lints the source, and fails if web/dist is not what it gives.
# "install" only fetches the packages, among which is axe-core for the tests.
# The other two first generate the API's types from the OpenAPI document of target/debug/muster, or of MUSTER_BINARY.
set -euo pipefail
cd "$(dirname "$0")/../web"
# shellcheck source=scripts/common.sh
. ../scripts/common.sh

if ! node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a * 100 + b < 2019 ? 1 : 0)' 2>/dev/null; then
    prefix=$cache/nodejs-22
    if [[ ! -e $prefix/bin/node ]]; then
        conda=$(command -v micromamba || command -v conda) || { say "This needs Node.js 20.19 or later." && exit 1; }
        say "Installing Node.js 22 from conda-forge into $prefix"
        "$conda" create -q -y -p "$prefix" --override-channels -c conda-forge nodejs=22 >/dev/null
    fi
    PATH=$prefix/bin:$PATH
fi
if ! cmp -s package-lock.json node_modules/installed-lock.json; then
    say "Installing the web page's packages into web/node_modules"
    npm ci --silent
    cp package-lock.json node_modules/installed-lock.json
fi
[[ ${1:-} != install ]] || exit 0

binary=${MUSTER_BINARY:-../target/debug/muster}
[[ -x $binary ]] || { say "The page's types come from the server. Build it first: cargo build" && exit 1; }
(
    start_server "$binary" serve
    npm run --silent schema -- --path "http://$MUSTER_SERVER/swagger.json"
)

case ${1:-} in
build) npm run --silent build ;;
check)
    npm run --silent lint
    fresh=$(mktemp -d)
    trap 'rm -rf "$fresh"' EXIT
    npm run --silent build -- --logLevel error --emptyOutDir --outDir "$fresh"
    diff -rq dist "$fresh" || { say "web/dist is out of date. Run: scripts/web.sh build" && exit 1; }
    ;;
*) say "usage: $0 build|check|install" && exit 2 ;;
esac
