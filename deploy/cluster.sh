#!/bin/bash
# A Dask cluster that only its owner can use: every port between hosts needs the keys in DIR, and HTTP stays on
# loopback with no routes. Needs bash 4.3 and openssl, and bigpca on the PATH of every host.
#
#   cluster.sh keys DIR                         make keys in the new folder DIR
#   cluster.sh scheduler DIR                    run a scheduler, which writes DIR/scheduler.json
#   cluster.sh worker DIR THREADS MEGABYTES     run a worker
#   cluster.sh bigpca DIR ARGUMENTS...          run a bigpca command on that cluster
#   cluster.sh run WORKERS THREADS MEGABYTES LAUNCHER... -- ARGUMENTS...
#                                               all of these, with workers started by LAUNCHER, such as srun
#
# BIGPCA_INTERFACE  the network to use, such as ib0  [that of the host's name]
# BIGPCA_SHARED     a folder that all hosts see, in which `run` makes DIR  [the home folder]
# BIGPCA_PATIENCE   seconds to wait for the scheduler and the workers to start  [300]
set -euo pipefail

patience=${BIGPCA_PATIENCE:-300}
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='[]' DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'

# Dask checks that a peer holds the key, not its host name, so one certificate is authority and identity.
keys() {
    (
        umask 077
        mkdir "$1"
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 -subj /CN=bigpca \
            -keyout "$1/key.pem" -out "$1/cert.pem" 2>"$1/openssl.log" || { cat "$1/openssl.log" >&2; exit 1; }
        rm "$1/openssl.log"
    )
}

# with_keys DIR COMMAND...  The scheduler's own TLS options cannot be combined with --interface.
with_keys() {
    local setting=DASK_DISTRIBUTED__COMM__TLS
    export "${setting}__CA_FILE=$1/cert.pem"
    for role in SCHEDULER WORKER CLIENT; do
        export "${setting}__${role}__CERT=$1/cert.pem" "${setting}__${role}__KEY=$1/key.pem"
    done
    exec "${@:2}" --scheduler-file "$1/scheduler.json"
}

serve() {
    local network=(--host "$(hostname)")
    [[ -z ${BIGPCA_INTERFACE:-} ]] || network=(--interface "$BIGPCA_INTERFACE")
    with_keys "$@" "${network[@]}" --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0
}

scheduler() {
    serve "$1" dask scheduler --port 0
}

worker() {
    serve "$1" dask worker --nworkers 1 --nthreads "$2" --memory-limit "$3MiB" --death-timeout "$patience" \
        --local-directory "${TMPDIR:-/tmp}/bigpca-workers-$UID"
}

# A pass is shared among the workers that are there when it starts, and many fits have only one pass.
await_workers() {
    with_keys "$1" python - "$2" "$patience" <<'PYTHON'
import sys
from distributed import Client

workers, patience = int(sys.argv[1]), int(sys.argv[2])
with Client(scheduler_file=sys.argv[-1], timeout=patience) as client:
    try:
        client.wait_for_workers(workers, timeout=patience)
    except TimeoutError:
        pass
    joined = len(client.nthreads())
print(f"{joined} of {workers} workers have joined", file=sys.stderr)
sys.exit(not joined)
PYTHON
}

# Run a command, but stop if the scheduler or the launcher does: it would wait for them until the time limit.
beside_cluster() {
    "$@" &
    client=$!
    while kill -0 "$client" 2>/dev/null; do
        if ! { kill -0 "$scheduler" && kill -0 "$launcher"; } 2>/dev/null; then
            echo "cluster.sh: the scheduler or all the workers have stopped. Their messages are above." >&2
            exit 1
        fi
        sleep 0.2
    done
    wait "$client"
}

stop() {
    trap '' TERM INT
    for process in "$client" "$scheduler"; do  # The workers leave with their scheduler.
        if kill "$process" 2>/dev/null; then wait "$process" || true; fi
    done
    for _ in {1..25}; do if kill -0 "$launcher" 2>/dev/null; then sleep 0.2; fi; done
    kill "$launcher" 2>/dev/null || true
    rm -rf "$private"
}

run() {
    local workers=$1 threads=$2 megabytes=$3 launch=()
    shift 3
    while [[ $1 != -- ]]; do
        launch+=("$1")
        shift
    done
    shift
    client='' scheduler='' launcher='' private=$(mktemp -d "${BIGPCA_SHARED:-$HOME}/.bigpca-cluster.XXXXXX")
    trap stop EXIT
    trap 'exit 143' TERM INT
    local folder=$private/keys
    keys "$folder"
    scheduler "$folder" &
    scheduler=$!
    # Not every launcher passes the environment on.
    "${launch[@]}" /usr/bin/env PATH="$PATH" BIGPCA_INTERFACE="${BIGPCA_INTERFACE:-}" BIGPCA_PATIENCE="$patience" \
        bash "$(realpath "$0")" worker "$folder" "$threads" "$megabytes" &
    launcher=$!
    beside_cluster await_workers "$folder" "$workers"
    # A plan uses half of a worker's limit. The client gets as much, beside the worker on its host.
    beside_cluster with_keys "$folder" bigpca "$1" --threads "$threads" --memory "$((megabytes / 2))MiB" "${@:2}"
}

case ${1:-} in
    keys | scheduler | worker | run) "$@" ;;
    bigpca) with_keys "$2" bigpca "${@:3}" ;;
    *) sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2 ;;
esac
