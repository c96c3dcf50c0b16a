# shellcheck shell=bash disable=SC2154
# A scheduler and two workers, each in a network namespace of its own. cluster-check sources this file.

# The bridge is in the first namespace, so the machine's own network is not touched.
make_hosts() {
    for number in 1 2 3; do
        local host=bigpca-$$-$number
        ip netns add "$host"
        namespaces+=("$host")
        if ((number == 1)); then
            ip -n "$host" link add net0 type bridge
        else
            ip -n "${namespaces[0]}" link add "to$number" type veth peer name net0 netns "$host"
            ip -n "${namespaces[0]}" link set "to$number" master net0 up
        fi
        ip -n "$host" address add "10.77.0.$number/24" dev net0
        ip -n "$host" link set net0 up
        ip -n "$host" link set lo up
    done
}

hosts() {
    export BIGPCA_INTERFACE=net0
    export DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING=False  # Else a slow worker may be left with no lane.
    make_hosts
    local cluster=(bash "$BIGPCA_DEPLOY/cluster.sh") first=(ip netns exec "${namespaces[0]}")
    "${cluster[@]}" keys keys
    [[ $(stat --format %a keys keys/key.pem | xargs) == "700 600" ]] || fail "the keys are not private"
    start scheduler "${first[@]}" "${cluster[@]}" scheduler keys
    for host in "${namespaces[@]:1}"; do
        start "$host" ip netns exec "$host" "${cluster[@]}" worker keys 1 2000
    done
    await 40 test -s keys/scheduler.json
    timeout 60 "${first[@]}" python "$helpers/check.py" private "${namespaces[@]}"
    passed "every port between hosts refuses a client without the keys"

    timeout 120 "${first[@]}" bigpca fit x.zarr -k 5 --solver randomized -o hosts --scheduler-file keys/scheduler.json \
        --tls-ca-file keys/cert.pem --tls-cert keys/cert.pem --tls-key keys/key.pem >hosts.log 2>&1
    check results hosts
    timeout 60 "${first[@]}" python "$helpers/check.py" both_worked
    stop_started
    passed "a fit on two workers in other namespaces, over TLS"

    printf '%s\n' "${namespaces[@]:1}" >nodes
    PBS_O_WORKDIR=$work PBS_O_PATH=$helpers PBS_NODEFILE=$work/nodes NCPUS=1 MEGABYTES=2000 \
        RESULTS=pbs ARGUMENTS="x.zarr -k 5" timeout 120 "${first[@]}" bash "$BIGPCA_DEPLOY/pbs/multi-node.pbs" >pbs.log 2>&1
    check results pbs
    no_keys_are_left
    passed "multi-node.pbs, with a stand-in for pbsdsh"
}
