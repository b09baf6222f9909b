#!/usr/bin/env bash
# Runs a sweep on what Slurm gives it. Arguments go to `rolebias run`, which must be on PATH:
#   sbatch [--nodes=4] sweep.sbatch nightly.yaml
#SBATCH --job-name=rolebias
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --mem=256G
#SBATCH --time=6:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --dependency=singleton
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

most_requeues=3
driver='' head='' others='' out_of_time=''

# Keeps this node's state on its own disk, and Ray and Polars to what the job was given.
confine() {
  export TMPDIR=$scratch RAY_TMPDIR=$scratch PREFECT_HOME=$scratch/prefect
  export POLARS_MAX_THREADS=$SLURM_CPUS_ON_NODE
  RAY_OVERRIDE_RESOURCES=$(printf '{"CPU": %d, "GPU": %d}' "$SLURM_CPUS_ON_NODE" "${SLURM_GPUS_ON_NODE:-0}")
  export RAY_OVERRIDE_RESOURCES
}

# Port 0 is any free one, since another job's Ray may share the node. Callers try three times,
# because Ray gives its agents only 15 seconds to start, which a shared disk may not manage.
start_ray() {
  local host launcher=(env)
  # `scancel` sends SIGTERM to every process of the job. The head's must outlast it, until the driver has published.
  [[ $1 != --head ]] || launcher=(python -c 'import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.execvp(sys.argv[1], sys.argv[1:])')
  host=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
  exec "${launcher[@]}" ray start --block --node-ip-address="$(getent ahostsv4 "$host" | awk 'NR == 1 {print $1}')" \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 \
    --object-store-memory=$((2 ** 29)) "$@" >/dev/null
}

# shellcheck disable=SC2329 # srun calls it on the other nodes
join_ray() {
  mkdir -m 700 "$scratch" || exit
  trap 'rm -rf "$scratch"' EXIT
  trap 'exit 0' TERM
  confine
  for _ in 1 2 3; do (start_ray --address="$RAY_ADDRESS") && return; done
}

start_cluster() {
  RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
  export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0
  # The head gets another home below, so these two are spelt out.
  export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache} PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local}
  local client_port
  client_port=$(python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  # A Ray head asks cloud metadata addresses where it runs, unless this file is in its home.
  echo '{}' >"$scratch/ray_bootstrap_config.yaml"
  local address_file=$scratch/ray/ray_current_cluster
  for _ in 1 2 3; do
    HOME=$scratch ROLEBIAS_PRIVATE_CLUSTER=$scratch SPT_NOENV=1 \
      start_ray --head --port=0 --ray-client-server-port="$client_port" --include-dashboard=false &
    head=$!
    while alive "$head" && [[ ! -s $address_file ]]; do sleep 1; done
    if [[ -s $address_file ]]; then break; fi
  done
  alive "$head" || { echo "Ray's head did not start." >&2; exit 1; }
  RAY_ADDRESS=$(<"$address_file")
  export RAY_ADDRESS scratch
  export -f confine start_ray join_ray
  # The sweep uses these nodes as they join, and goes on if it loses one. Slurm would create our TMPDIR.
  local count=$((SLURM_JOB_NUM_NODES - 1))
  TMPDIR=/tmp srun --nodes=$count --ntasks=$count --exclude="$SLURMD_NODENAME" --whole --export=ALL \
    --no-kill --kill-on-bad-exit=0 bash -c join_ray &
  others=$!
}

alive() { kill -0 "$1" 2>/dev/null; }
stop() { kill "$1" 2>/dev/null || true; }

clean_up() {
  if alive "$others"; then
    scancel --signal=TERM "$SLURM_JOB_ID" || true # to the other nodes only; ending srun would kill them outright
    for _ in {1..20}; do alive "$others" && sleep 1; done
  fi
  stop "$others"
  {
    kill -KILL "$head" || true
    # Ray's agents outlive that. This ends the processes that have the head's mark in their environment.
    [[ -z $head ]] || python -P -m rolebias.cluster.reaper "$scratch" </dev/null || true
    wait
  } 2>/dev/null
  rm -rf "$scratch"
}

scratch=$(mktemp -d /tmp/rolebias.XXXXXX) # short, for Ray's sockets
trap clean_up EXIT
# On SIGTERM the driver publishes the finished models, and exits with 143.
trap 'out_of_time=1; stop "$driver"' USR1
confine
export RAY_ADDRESS=local # on one node, a private cluster on loopback
if ((SLURM_JOB_NUM_NODES > 1)); then start_cluster; fi

rolebias run "$@" &
driver=$!
trap 'stop "$driver"' TERM
while alive $driver; do wait $driver || true; done # a signal cuts `wait` short
status=0
wait $driver || status=$?

if [[ $status == 143 && $out_of_time ]]; then
  if ((${SLURM_RESTART_COUNT:-0} < most_requeues)); then
    clean_up
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "Out of time after $most_requeues requeues. The next run goes on from here." >&2
  fi
fi
exit $status
