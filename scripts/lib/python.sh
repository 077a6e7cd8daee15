# shellcheck shell=bash
# Python for the benchmark's contender and the example reader.

make_venv() {
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
}

# venv FOLDER: prints the path of an environment with the folder's requirements.txt installed.
venv() {
    local path
    path=$CACHE/python-$(digest "$1/requirements.txt")
    cached "$path" make_venv "$path" "$1/requirements.txt"
    echo "$path"
}

# lint_python FOLDER: its requirements include ruff and mypy.
lint_python() {
    local path
    path=$(venv "$1")
    "$path/bin/ruff" check --no-cache --quiet "$1"
    "$path/bin/ruff" format --no-cache --quiet --diff "$1"
    "$path/bin/mypy" --strict --no-error-summary --cache-dir "$path/mypy-cache" "$1"
}
