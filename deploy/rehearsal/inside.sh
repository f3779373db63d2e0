#!/usr/bin/env bash
# The rehearsal itself, which run.sh starts in closed namespaces. This shell plays the user's laptop.
set -euo pipefail
[ $$ = 1 ] || { echo "Start deploy/rehearsal/run.sh instead." >&2; exit 2; }

step() { printf '\n== %s (%d s)\n' "$1" $SECONDS; }
logs() { tail -n 20 "$WORK"/laptop/*.log "$WORK"/head/tmp/ray/session_2*/logs/monitor.* >&2; }
trap logs ERR

HF_HUB_CACHE=$(python -c 'from huggingface_hub import constants; print(constants.HF_HUB_CACHE)')
unset "${!AWS_@}" "${!RAY_@}" {http,https,HTTP,HTTPS}_{proxy,PROXY}
export HF_HUB_CACHE HF_HUB_OFFLINE=1 RAY_USAGE_STATS_ENABLED=0 HOME=$WORK/laptop TMPDIR=/mnt
export AWS_ENDPOINT_URL=http://192.0.2.1:8333 AWS_DEFAULT_REGION=us-east-1
export AWS_ACCESS_KEY_ID=rehearsal AWS_SECRET_ACCESS_KEY=rehearsal
mkdir -p "$HOME/tmp" "$HOME/s3"
mount --bind "$HOME/tmp" /mnt

step "Two hosts and an S3 server"
ip link set lo up
ip link add bridge0 type bridge
ip address add 192.0.2.1/24 dev bridge0
ip link set bridge0 up
ssh-keygen -q -t ed25519 -N '' -f "$WORK/key"
host() {
    unshare --net --mount --uts --pid --mount-proc --fork bash deploy/rehearsal/host.sh "$@" &>"$HOME/$1.log" &
    until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/1/ns/net)" ]; do sleep 0.1; done
    ip link add "to-$1" type veth peer name "$1" netns $!
    ip link set "to-$1" master bridge0 up
}
host head 192.0.2.11
host worker 192.0.2.12
# It talks to itself through sockets in /tmp, where it would meet any other SeaweedFS on this machine.
unshare --mount sh -c 'exec 3<"$(command -v weed)" && mount -t tmpfs none /tmp && exec /dev/fd/3 "$@"' weed \
    server -dir="$HOME/s3" -ip=127.0.0.1 -ip.bind=0.0.0.0 -s3 -master.volumeSizeLimitMB=64 -volume.max=50 \
    -master.electionTimeout=1s &>"$HOME/weed.log" &
for _ in $(seq 120); do (: </dev/tcp/192.0.2.1/8333) 2>/dev/null && break || sleep 1; done
python deploy/rehearsal/results.py upload "$HOME/data" "s3://rehearsal/synthetic scans"

step "ray up"
cluster=$HOME/cluster.yaml
sed "s|REPLACE|root|; s|~/.ssh/mgscale|$WORK/key|" deploy/own-machines.yaml >"$cluster"
ray up --yes "$cluster" </dev/null &>"$HOME/up.log"
submit() { ray submit "$cluster" deploy/submit.py -- "$@" </dev/null 2>&1; }
job=(run "s3://rehearsal/synthetic scans/manifest.csv" --preset fast)

step "ray submit, with spaces in the URLs"
submit "${job[@]}" --out "s3://rehearsal/first run"

step "The same job on one machine"
python -m mgscale run "$HOME/data/manifest.csv" --preset fast --out "$HOME/alone"
python deploy/rehearsal/results.py compare "$HOME/alone" "s3://rehearsal/first run"

step "A folder on the head alone is refused"
{ submit "${job[@]}" --out /mnt/run || true; } | tee "$HOME/local.log" | grep "cannot see it"

step "So are more workers than the cluster can hold"
{ submit "${job[@]}" --out s3://rehearsal/never --workers 500 || true; } | tee "$HOME/many.log" | grep "at most"

step "ray job submit, with a wrong token and with the right one"
on_head() { ray exec "$cluster" "$1" </dev/null 2>&1; }
{ on_head "RAY_AUTH_TOKEN=wrong ray job list" || true; } | tee "$HOME/token.log" | grep -iE "authentication|forbidden"
on_head "ray job submit -- mgscale graph 's3://rehearsal/first run/store'" | tee "$HOME/job.log" | grep -E "edges|succeeded"

step "ray down"
ray down --yes "$cluster" </dev/null &>"$HOME/down.log"
step "Passed"
