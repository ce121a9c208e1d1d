#!/usr/bin/env bash
# The commands of docs/clusters.md against an sshd on loopback. `ray up` and `ray down` end Ray
# processes by name, so this must run in private mount and PID namespaces.
set -euo pipefail
(($$ == 1)) || { echo "not in a PID namespace of its own" >&2; exit 2; }
work=$1 store=$2
shift 2

sed -E "s|^(root(:[^:]*){4}):[^:]*:.*|\1:$HOME:/bin/bash|" /etc/passwd >"$work/passwd"
mount --bind "$work/passwd" /etc/passwd
mount -t tmpfs none /run
mkdir /run/sshd
"$(command -v sshd)" -f "$work/sshd_config" -E "$work/sshd.log"

ray up --yes --no-config-cache "$work/lab.yaml"
ray submit "$work/lab.yaml" deploy/submit.py -- "$@" --store "$store/submit"

cd "$work/job"
submit_job=(ray job submit --address http://127.0.0.1:8265 --working-dir . --)
"${submit_job[@]}" replicate run own.toml --store "$store/job"
"${submit_job[@]}" replicate run own.toml >"$work/refused.txt" 2>&1 && exit 1

cd - >/dev/null
ray down --yes "$work/lab.yaml"
