#!/bin/bash
# A fit with one Dask worker for each task, over TLS. From the checkout, with bigpca on the PATH:
#
#   sbatch [--nodes N --cpus-per-task N --mem SIZE] deploy/slurm/multi-node.sbatch RESULTS INPUT... -k 20 [OPTIONS]
#
# From another folder, set BIGPCA_DEPLOY to deploy/; cluster.sh there lists more settings. All nodes must see it,
# INPUT and RESULTS. A job that is pre-empted or runs out of time is queued again, and resumes from RESULTS.checkpoint.
#SBATCH --job-name=bigpca
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail

results=${1:?Give the folder for the results, then the arguments of bigpca fit.}
deploy=${BIGPCA_DEPLOY:-$SLURM_SUBMIT_DIR/deploy}
# shellcheck source=deploy/slurm/job.sh
source "$deploy/slurm/job.sh"

# The other workers go on when one, or its node, is lost.
run_and_requeue bash "$deploy/cluster.sh" run "$SLURM_NTASKS" "$SLURM_CPUS_PER_TASK" "$(task_megabytes)" \
    srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --no-kill --kill-on-bad-exit=0 --wait=0 \
    -- fit --out "$results" --checkpoint "${results%/}.checkpoint" "${@:2}"
