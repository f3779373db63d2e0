#!/usr/bin/env bash
# A real `ray up` and `ray submit`, over SSH, on two hosts made of namespaces that have no route outside.
# Synthetic data and the run lie on a SeaweedFS S3 server there. The result must agree with one machine's.
#
# Run it as root, with mgscale's `python` first on the PATH. It needs iproute2, sshd, rsync and SeaweedFS's `weed`.
# Nothing of it outlives it, and it cannot see or stop other Ray processes.
set -euo pipefail
cd "$(dirname "$0")/../.."

for tool in ip unshare nsenter sshd ssh rsync weed; do
    command -v $tool >/dev/null || { echo "$tool is not on the PATH." >&2; exit 2; }
done
WORK=$(mktemp -d /var/tmp/mgscale-rehearsal.XXXXXX)
export WORK
trap 'rm -rf "$WORK"' EXIT

# The hosts can download nothing. They borrow this environment's packages, and those that a cluster needs besides.
borrow() {
    python -m venv --without-pip "$1"
    printf '%s\n' "${@:2}" >"$(echo "$1"/lib/python*/site-packages)/borrowed.pth"
}
own=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
borrow "$WORK/extra" "$own"
"$WORK/extra/bin/python" -m pip install --quiet --no-compile hatchling boto3 'ray[default]' \
    --constraint <(python -m pip freeze --exclude-editable --exclude mgscale | grep ==)
for host in head worker; do
    borrow "$WORK/$host/mgscale-env" "$own" "$WORK"/extra/lib/python*/site-packages
    printf '#!/bin/sh\nexec ~/mgscale-env/bin/python -m ray.scripts.scripts "$@"\n' >"$WORK/$host/mgscale-env/bin/ray"
    chmod +x "$WORK/$host/mgscale-env/bin/ray"
done
python -c 'from mgscale import settings; from mgscale.models import weights
weights.fetch_weights(settings.IngestSettings().weights)'

unshare --net --mount --pid --mount-proc --fork --kill-child bash deploy/rehearsal/inside.sh
