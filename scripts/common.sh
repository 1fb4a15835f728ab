# shellcheck shell=sh
# Set-up shared by scripts/test, scripts/demo and .ci/run. Source it from the repository's root.

say() {
    echo "$*" >&2
}

die() {
    say "$*"
    exit 1
}

have() {
    command -v "$1" >/dev/null 2>&1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "There is no sudo here. Run this as root, then try again: $*"
    fi
}

apt_install() {
    as_root apt-get update -q >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "$@" >&2
}

# Installs those of these Debian packages that are missing.
need_packages() {
    for package; do
        shift
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || set -- "$@" "$package"
    done
    [ $# = 0 ] || apt_install "$@"
}

# Prints the folder that holds initdb: the one on PATH, or else the newest that a package left off it.
find_postgres() {
    if have initdb; then
        dirname "$(readlink -f "$(command -v initdb)")"
        return
    fi
    for initdb in /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
        /opt/homebrew/opt/postgresql@*/bin/initdb /usr/local/opt/postgresql@*/bin/initdb; do
        if [ -x "$initdb" ]; then dirname "$initdb"; fi
    done | sort -V | tail -n 1
}

install_postgres() {
    say "PostgreSQL's server programs are missing, so they will be installed now."
    if have apt-get; then
        apt_install postgresql
    elif have dnf; then
        as_root dnf install -y postgresql-server postgresql-contrib >&2
    elif have brew; then
        brew install postgresql@18 >&2
    else
        die "No known package manager is here. Install PostgreSQL and set PG_BIN to the folder that holds initdb."
    fi
}

# Exports PG_BIN, installing PostgreSQL first if need be.
need_postgres() {
    if [ -z "${PG_BIN:-}" ]; then
        [ -n "$(find_postgres)" ] || install_postgres
        PG_BIN=$(find_postgres)
    fi
    [ -x "$PG_BIN/initdb" ] || die "There is no initdb in '$PG_BIN'. Set PG_BIN to the folder that holds it."
    export PG_BIN
}

need_cargo() {
    have cargo || die "Rust is missing. Install it with rustup, then try again."
}
