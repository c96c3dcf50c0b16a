#!/bin/bash
# A fit on the cores of one node. It opens no port. From the checkout, with bigpca on the PATH:
#
#   sbatch [--cpus-per-task N --mem SIZE --time T] deploy/slurm/one-node.sbatch RESULTS INPUT... -k 20 [OPTIONS]
#
# From another folder, set BIGPCA_DEPLOY to deploy/. A job that is pre-empted or runs out of time is queued again,
# and resumes from RESULTS.checkpoint.
#SBATCH --job-name=bigpca
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail

results=${1:?Give the folder for the results, then the arguments of bigpca fit.}
# shellcheck source=deploy/slurm/job.sh
source "${BIGPCA_DEPLOY:-$SLURM_SUBMIT_DIR/deploy}/slurm/job.sh"

run_and_requeue bigpca fit --out "$results" --checkpoint "${results%/}.checkpoint" \
    --threads "$SLURM_CPUS_PER_TASK" --memory "$(task_megabytes)MiB" "${@:2}"
