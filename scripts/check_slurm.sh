#!/usr/bin/env bash
# Runs the `cluster` example as a Slurm job array on this machine alone, kills and requeues one task,
# and compares the results with those of a single process.
#
#     cargo build --example cluster && sudo scripts/check_slurm.sh target/debug/examples/cluster
#
# It installs Debian's Slurm, and starts its own daemons on localhost from a temporary folder.
set -euo pipefail
program=$(realpath "${1:?give the path of the built cluster example}")
[ "$(id -u)" = 0 ] || { echo "error: slurmd must run as root" >&2; exit 2; }
if ! command -v slurmctld slurmd sbatch munged | wc -l | grep -q 4; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends slurmctld slurmd slurm-client munge >/dev/null
fi

work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
finish() {
    local status=$?
    [ $status = 0 ] || tail -n 15 ./*.log >&2
    scancel --me 2>/dev/null || true
    jobs -p | xargs -r kill
    wait
    rm -rf "$work"
}
trap finish EXIT

export SLURM_CONF="$work/slurm.conf" QUANTKILN_BACKEND=cpu
cat >slurm.conf <<END
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$work/munge.socket,cred_expire=5
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=3
PartitionName=all Nodes=node Default=YES State=UP
END
# Nothing here uses cgroups, but slurmd loads a plugin, and that for v2 needs systemd.
echo CgroupPlugin=cgroup/v1 >cgroup.conf
mkdir state spool

# Waits up to two minutes for a command to succeed.
await() {
    for _ in $(seq 1200); do
        eval "$1" >/dev/null 2>&1 && return
        sleep 0.1
    done
    echo "error: gave up waiting for: $1" >&2
    return 1
}

mungekey --create --keyfile munge.key
munged --foreground --force --key-file munge.key --socket "$work/munge.socket" --pid-file munge.pid --seed-file munge.seed 2>munge.log &
await "test -S munge.socket"
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D -N node >slurmd.log 2>&1 &
await "sinfo --noheader --format %t | grep -x idle"

array=$(sbatch --parsable --array=0-2 --requeue --open-mode=append --output=task-%a.log \
    --wrap "echo \$\$ >task-\$SLURM_ARRAY_TASK_ID.pid; exec '$program' shared")
await "ls shared/seed-1/checkpoints/step-*"
kill -KILL "$(cat task-1.pid)"
[ ! -e shared/seed-1/result.json ] || { echo "error: the job ended before it was killed" >&2; exit 1; }
await "scontrol requeue ${array}_1"
await '[ -z "$(squeue --noheader)" ]'

for task in 0 1 2; do
    done=$(sed -n 's/ is done\.$//p' task-$task.log | xargs)
    echo "task $task did $done"
    [ "$done" = "seed-$task seed-$((task + 3))" ]
done
grep 'Resuming after' task-1.log
"$program" shared >gathered.txt 2>gathered.log
[ ! -s gathered.log ]
"$program" alone >alone.txt 2>alone.log
diff gathered.txt alone.txt
for seed in 0 1 2 3 4 5; do
    cmp {shared,alone}/seed-$seed/model.safetensors
done
echo "$(sinfo --version): the array's six models are those of a single process, bit for bit"
