# shellcheck shell=bash
# What the batch scripts share. They source this file.

# The memory, in MiB, of each task's share of this node, less a tenth for what the fit does not count.
task_megabytes() {
    local node=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_ON_NODE))}
    ((node)) || node=$(awk '/^MemTotal/ { print int($2 / 1024) }' /proc/meminfo)  # --mem=0
    echo $((node * 9 / 10 / ${SLURM_NTASKS_PER_NODE:-1}))
}

# Run a command. When SLURM warns of the time limit, have it stop the job and queue it again.
run_and_requeue() {
    local warned='' status=0
    trap 'warned=yes' USR1
    "$@" &
    wait $! || status=$?
    [[ $warned ]] || return "$status"
    if ((${SLURM_RESTART_COUNT:-0} < ${BIGPCA_REQUEUES:-10})) && scontrol requeue "$SLURM_JOB_ID"; then
        echo "Nearly out of time. The job is queued again, and will resume." >&2
    else
        echo "Nearly out of time. If the job does not finish, submit it again to resume." >&2
    fi
    wait $!
}
