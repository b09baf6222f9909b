#!/bin/sh
# Runs a RayJob, waits for it, and exits as its sweep did. The CronJob decides from that what to requeue.
set -eu
manifest=$1

field() { kubectl get -f "$manifest" -o "jsonpath={.status.$1}"; }

kubectl delete -f "$manifest" --ignore-not-found --cascade=foreground
job=$(kubectl create -f "$manifest" -o 'jsonpath={.metadata.name}')
while :; do
  state=$(field jobDeploymentStatus) || state=unknown # the API server may be away for a moment
  case $state in Complete | Failed) break ;; esac
  sleep 15
done
kubectl logs "job/$job" || true
[ "$(field jobStatus)" != SUCCEEDED ] || exit 0

# Only Ray's message tells the entrypoint's exit status.
message=$(field message | head -n 1)
echo "$message" >&2
status=$(echo "$message" | sed -n 's/.*failed with exit code \([1-9][0-9]*\).*/\1/p')
exit "${status:-1}"
