# shellcheck shell=bash
# Installs programs from Debian and conda-forge.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/ifnewer

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

have() {
    PATH=$PATH:/usr/sbin command -v "$1" >/dev/null
}

# A short digest of some files, to name what is built from them.
digest() {
    cat "$@" | sha256sum | cut -c-12
}

apt_get() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" "$@"
}

apt_install() {
    echo "installing $*"
    apt_get update
    apt_get install --yes --no-install-recommends --no-remove "$@" >/dev/null
} >&2

# need COMMAND PACKAGE...: installs the Debian packages unless the command exists.
need() {
    have "$1" || apt_install "${@:2}"
}

# cached FOLDER COMMAND...: runs the command that fills the folder, unless it has succeeded before.
cached() (
    folder=$1
    mkdir -p "$CACHE"
    exec 9>"$folder.lock"
    flock 9
    [[ ! -e $folder/.complete ]] || exit 0
    echo "installing ${folder##*/} in $CACHE"
    rm -rf "$folder"
    "${@:2}"
    touch "$folder/.complete"
) >&2

# conda_install FOLDER PACKAGE...
conda_install() {
    have micromamba || die "micromamba is needed to install ${*:2} from conda-forge; put it on PATH"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# What building the Rust workspace needs besides Rust: librdkafka is compiled from source. If it finds no
# libcurl, it leaves out OIDC without a word.
need_c_toolchain() {
    need g++ build-essential
    need make build-essential
    need pkg-config pkg-config
    pkg-config --exists openssl libcurl || apt_install libssl-dev libcurl4-openssl-dev
}
