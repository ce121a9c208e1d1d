#!/usr/bin/env bash
# Installs the copy of the project that holds this script, at the versions in constraints.txt.
# `ray up` runs it on every node.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
venv=$HOME/wordlearn-venv

# Machines may share a home folder. They take turns, and leave a finished installation alone.
exec 9>"$venv.lock"
flock 9 || true # a file system without locks has the head's installation by now
wanted=$(cat "$project/pyproject.toml" "$project/constraints.txt" | cksum)
if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
    if [[ ! -x $venv/bin/python ]]; then
        "${PYTHON:-python3}" "$project/deploy/check_python.py" # before an environment keeps it
        "${PYTHON:-python3}" -m venv "$venv"
    fi
    "$venv/bin/python" -m pip install --quiet --constraint "$project/constraints.txt" \
        --editable "$project[cluster]"
    echo "$wanted" >"$venv/installed"
fi

# `ray submit` calls plain `python`, in a shell that has read ~/.bashrc.
line='export PATH="$HOME/wordlearn-venv/bin:$PATH"'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
