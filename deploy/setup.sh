#!/usr/bin/env bash
# Run by `ray up` on each node. Installs the checkout that it lies in, with pinned dependencies, into ~/mgscale-env.
set -euo pipefail
cd "$(dirname "$0")/.."

~/mgscale-env/bin/python -m pip --version &>/dev/null || python3 -m venv ~/mgscale-env
~/mgscale-env/bin/python -m pip install --quiet --constraint "${MGSCALE_CONSTRAINTS:-deploy/constraints.txt}" '.[cluster]'

# Ray runs each later command in a shell that reads this file.
line='export PATH=~/mgscale-env/bin:$PATH RAY_AUTH_MODE=token'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
