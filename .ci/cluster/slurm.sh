# shellcheck shell=bash disable=SC2154
# deploy/slurm on a SLURM of its own, with one node, on loopback. cluster-check sources this file.

start_slurm() {
    need slurmctld slurm-wlm munge
    local ports
    read -ra ports < <(check ports)
    mkdir state spool
    # The node claims more than a small machine has, so that no job waits for another to be cleaned up.
    # cred_expire is the time that a launch may take, and also how long a requeued job waits.
    cat >slurm.conf <<CONF
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=${ports[0]}
SlurmdPort=${ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge.socket,cred_expire=20
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=5
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=check Nodes=ALL Default=YES State=UP
CONF
    export SLURM_CONF=$work/slurm.conf
    mungekey --create --keyfile "$work/munge.key"
    # --force accepts a socket in a folder that only root may enter.
    start munged munged --foreground --force --socket "$work/munge.socket" --key-file "$work/munge.key" \
        --pid-file "$work/munged.pid" --seed-file "$work/munge.seed"
    await 30 test -S munge.socket
    start slurmctld slurmctld -D
    start slurmd slurmd -D -N node
    await 60 node_is_idle
}

node_is_idle() {
    [[ $(sinfo --noheader --format %T 2>/dev/null) == idle ]]
}

queue_is_empty() {
    local jobs
    jobs=$(squeue --noheader) && [[ -z $jobs ]]
}

cancel_jobs() {
    [[ ${SLURM_CONF:-} == "$work/slurm.conf" ]] || return 0
    timeout 10 scancel --partition check
    (await 20 queue_is_empty)
    unset SLURM_CONF
}

# submit NAME SBATCH_ARGUMENTS...
submit() {
    job=$(sbatch --parsable --output "$1.out" "${@:2}")
}

job_has() {
    [[ $(scontrol show job "$job") == *"$1"* ]]
}

# Its first run is over. The second may have begun.
job_was_requeued() {
    local facts
    facts=$(scontrol show job "$job") && [[ $facts == *Restarts=1* && $facts != *JobState=COMPLETING* ]]
}

job_ends_as() {
    await 120 queue_is_empty
    job_has "JobState=$1" || fail "job $job did not end as $1: $(scontrol show job "$job")"
}

slurm() {
    export BIGPCA_INTERFACE=lo
    start_slurm

    # The server stalls the fit once it has a checkpoint, so the warning of the time limit finds it unfinished.
    start server python "$helpers/check.py" serve
    await 60 test -s url
    submit one --cpus-per-task 2 --mem 2G "$BIGPCA_DEPLOY/slurm/one-node.sbatch" \
        one "$(<url)" -k 5 --solver randomized
    await 90 test -e held
    scancel --batch --signal USR1 "$job"
    await 60 job_was_requeued
    rm held
    job_ends_as COMPLETED
    grep -q "resuming from the checkpoint" one.out || fail "the requeued job did not resume"
    check results one
    passed "one-node.sbatch, requeued at its time limit and resumed"

    local two_workers=(--nodes 1 --ntasks-per-node 2 --cpus-per-task 1 --mem 4G "$BIGPCA_DEPLOY/slurm/multi-node.sbatch")
    submit multi "${two_workers[@]}" multi x.zarr -k 5
    job_ends_as COMPLETED
    grep -q "2 of 2 workers have joined" multi.out || fail "the job did not have two workers"
    check results multi
    no_keys_are_left
    passed "multi-node.sbatch"

    submit bad "${two_workers[@]}" bad absent.zarr -k 5
    job_ends_as FAILED
    job_has ExitCode=2:0 || fail "the job did not end with bigpca's status"
    no_keys_are_left
    passed "multi-node.sbatch fails when the fit does"

    timeout 120 python "$helpers/check.py" notebook >notebook.log 2>&1
    await 60 queue_is_empty
    no_keys_are_left
    passed "slurm_client.py"

    cancel_jobs
    stop_started
}
