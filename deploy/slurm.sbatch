#!/usr/bin/env bash
# NOT RUN: no Slurm was at hand. Only the shell syntax is checked.
#
#   sbatch deploy/slurm.sbatch run /shared/data --out /shared/run
#
# Submit it from a shell in which `mgscale` and `ray` are on the PATH, after `mgscale doctor --fetch-weights`.
# At the time limit training saves a checkpoint. Submit the same line again to resume.
# On one node no Ray cluster is needed: keep the options below, and end with `exec mgscale "$@"`.
#SBATCH --job-name=mgscale
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
head_ip=$(getent ahostsv4 "$head" | awk '$1 !~ /^127\./ && !found++ { print $1 }')
port=$((20000 + SLURM_JOB_ID % 10000))
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# Ray does not see Slurm's cgroups, so it is told. It does see CUDA_VISIBLE_DEVICES.
memory=$((SLURM_MEM_PER_NODE << 20))
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --memory=$((memory * 8 / 10)) --object-store-memory=$((memory / 8)))
on=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK")

wait_for_nodes() {
    local count="import ray; ray.init('$head_ip:$port'); assert sum(node['Alive'] for node in ray.nodes()) >= $1"
    for _ in $(seq 30); do
        timeout 30 python -c "$count" 2>/dev/null && return
        sleep 5
    done
    echo "Ray did not come up on $1 nodes." >&2
    exit 1
}

"${on[@]}" --nodes=1 --ntasks=1 --nodelist="$head" \
    "${start[@]}" --head --node-ip-address="$head_ip" --port="$port" --include-dashboard=false &
wait_for_nodes 1
if ((others = SLURM_JOB_NUM_NODES - 1)); then
    "${on[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" "${start[@]}" --address="$head_ip:$port" &
    wait_for_nodes "$SLURM_JOB_NUM_NODES"
fi

# It takes the shell's place, so that it gets the signal. Slurm ends Ray when it exits.
RAY_ADDRESS=$head_ip:$port exec mgscale "$@"
