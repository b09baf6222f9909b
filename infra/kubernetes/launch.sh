#!/bin/sh
# Runs a RayJob, waits for it, and exits as its sweep did. The CronJob decides from that what to requeue.
set -eu
manifest=$1

field() { kubectl get -f "$manifest" -o "jsonpath={.status.$1}"; }

# With the status of bad input, which the CronJob does not retry.
refuse() {
  echo "$1" >&2
  exit 2
}

kubectl delete -f "$manifest" --ignore-not-found --cascade=foreground
job=$(kubectl create -f "$manifest" -o 'jsonpath={.metadata.name}')
while :; do
  # The name tells a RayJob that has no status yet from one that is gone.
  state=$(kubectl get -f "$manifest" --ignore-not-found -o 'jsonpath={.metadata.name}/{.status.jobDeploymentStatus}') ||
    state=unknown # the API server may be away for a moment
  case $state in
    */Complete | */Failed) break ;;
    */ValidationFailed) refuse "KubeRay refuses the RayJob: $(field message)" ;;
    '') refuse "The RayJob was deleted." ;;
  esac
  sleep 15
done
kubectl logs "job/$job" || true
[ "$(field jobStatus)" != SUCCEEDED ] || exit 0

# Only Ray's message tells the entrypoint's exit status.
message=$(field message | head -n 1)
echo "$message" >&2
status=$(echo "$message" | sed -n 's/.*failed with exit code \([1-9][0-9]*\).*/\1/p')
exit "${status:-1}"
