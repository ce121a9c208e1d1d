#!/usr/bin/env bash
# Installs the copy of the project that holds this script, at the versions in constraints.txt.
# `ray up` runs it on every node.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
venv=$HOME/wordlearn-venv

[[ -x $venv/bin/python ]] || "${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --constraint "$project/constraints.txt" \
    --editable "$project[cluster]"

# `ray submit` calls plain `python`, in a shell that has read ~/.bashrc.
line='export PATH="$HOME/wordlearn-venv/bin:$PATH"'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
