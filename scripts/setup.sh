#!/usr/bin/env bash
# Installs what the build needs and is missing. With "test", also what the tests need, with "kubelet" what the
# tests on a real kubelet do, and with "release" what an archive does.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh

# Must equal the version that the locked librocksdb-sys bundles, which follows the "+" in its own version.
rocksdb_version=$(sed -n '/^name = "librocksdb-sys"$/{n;s/.*+\(.*\)"/\1/p}' Cargo.lock)

as_root() {
    if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu. If the build fails, install your system's equivalents of: $*"
        return
    fi
    local missing=() package
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing system packages: ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

use_prebuilt_rocksdb() {
    local prefix=$cache/rocksdb-$rocksdb_version conda
    if [[ ! -e $prefix/lib/librocksdb.so && ! -e $prefix/lib/librocksdb.dylib ]]; then
        if ! conda=$(command -v micromamba || command -v conda); then
            say "Neither micromamba nor conda is here, so cargo will compile RocksDB: about 40 CPU-minutes a profile."
            return
        fi
        say "Installing RocksDB $rocksdb_version from conda-forge into $prefix"
        "$conda" create -q -y -p "$prefix" --override-channels -c conda-forge "rocksdb=$rocksdb_version" >/dev/null
    fi
    if grep -qs "$prefix/lib" .cargo/config.toml; then
        return
    elif [[ -e .cargo/config.toml ]] && ! grep -q scripts/setup.sh .cargo/config.toml; then
        say "Leaving your .cargo/config.toml alone. Set ROCKSDB_LIB_DIR and an rpath to $prefix/lib to skip compiling RocksDB."
        return
    fi
    mkdir -p .cargo
    cat >.cargo/config.toml <<TOML
# Written by scripts/setup.sh. Delete it to build a binary that has RocksDB inside.
[env]
ROCKSDB_LIB_DIR = "$prefix/lib"
# librdkafka's own build asks for debug information, whatever the profile says.
CFLAGS = "-g0"

[build]
rustflags = ["-C", "link-arg=-Wl,-rpath,$prefix/lib"]
TOML
}

# Their requirements conflict, so each has an environment of its own.
install_python_tools() {
    local requirements=$1 venv=$2
    cmp -s "$requirements" "$venv/requirements.txt" && return
    say "Installing $requirements into $venv"
    python3 -m venv --clear "$venv"
    # Most of what is installed is never imported, so Python compiles each module when it first needs it.
    "$venv/bin/pip" install -q --disable-pip-version-check --no-compile -r "$requirements"
    cp "$requirements" "$venv/requirements.txt"
}

# Arguments: a folder's name in the cache, the name of the link to its programs in target, and packages.
install_from_conda() {
    local prefix=$cache/$1 link=$2 conda
    shift 2
    if [[ ! -d $prefix/bin ]]; then
        if ! conda=$(command -v micromamba || command -v conda); then
            say "The tests take $link from conda-forge. Install micromamba or conda, then run this again."
            exit 1
        fi
        say "Installing $* from conda-forge into $prefix"
        "$conda" create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
    fi
    ln -sfn "$prefix/bin" "target/$link"
}

# Installing the package that has it would also start a Prometheus server, so it is only unpacked.
install_promtool() {
    local prefix=$cache/promtool program
    if ! program=$(command -v promtool || command -v "$prefix/usr/bin/promtool"); then
        say "Unpacking promtool from its Debian package into $prefix"
        mkdir -p "$prefix"
        download() { (cd "$prefix" && { apt-get download -qq promtool || apt-get download -qq prometheus; }); }
        download 2>/dev/null || { as_root apt-get update -qq && download; }
        dpkg-deb -x "$prefix"/*.deb "$prefix" && rm "$prefix"/*.deb
        program=$prefix/usr/bin/promtool
    fi
    ln -sfn "$program" target/promtool
}

if ! command -v cargo >/dev/null; then
    say "Muster needs Rust 1.95 or later. Install it with rustup, then run this again."
    exit 1
fi
install_packages g++ make pkg-config libclang-dev libssl-dev zlib1g-dev
use_prebuilt_rocksdb
# proto/build.rs reads a package that is locked but that no target compiles.
cargo fetch --locked --quiet

if [[ ${1:-} == test || ${1:-} == release ]]; then
    install_packages patchelf jq curl
fi
if [[ ${1:-} == kubelet ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    install_packages qemu-system-x86 e2fsprogs openssl
    install_python_tools tests/requirements.txt target/venv
    # The guest is made of Debian's packages, which scripts/node.sh downloads.
    apt-cache show containerd &>/dev/null || as_root apt-get update -qq
fi
if [[ ${1:-} == test ]]; then
    command -v shellcheck >/dev/null || install_packages shellcheck
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    # The broker needs only a runtime, but the Java examples are compiled.
    command -v javac >/dev/null || install_packages default-jdk-headless
    command -v mvn >/dev/null || install_packages maven
    command -v kcat >/dev/null || install_packages kcat
    command -v openssl >/dev/null || install_packages openssl
    install_packages libfaketime podman runc busybox-static openmpi-bin python3-mpi4py
    command -v docker-compose >/dev/null || install_packages docker-compose
    install_python_tools tests/requirements.txt target/venv
    install_python_tools tests/clients/older-requirements.txt target/venv-older-client
    install_python_tools tests/clients/airflow-requirements.txt target/venv-airflow
    install_python_tools tests/clients/kubeflow-requirements.txt target/venv-kubeflow
    install_python_tools tests/python/requirements.txt target/venv-workflows
    install_from_conda kubernetes-1.34.3 kubernetes kubernetes-{server,client}=1.34.3 etcd
    install_from_conda cargo-deny-0.19.0 cargo-deny cargo-deny=0.19.0
    install_promtool
    # Go's own code for signed notes checks Muster's signed heads.
    command -v go >/dev/null || install_packages golang-go
    (cd tests/support/sumdb && go build -buildvcs=false -o ../../../target/sumdb .)
    [[ -n ${MUSTER_CHROMIUM:-} ]] || command -v chromium chromium-browser >/dev/null || install_packages chromium
    scripts/web.sh install
    scripts/kafka.sh fetch
fi
