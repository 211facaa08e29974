#!/bin/bash
# Usage: job.sh SCRIPT
#
# Runs SCRIPT as a job that can put loads on the fake GPUs of either vendor. K counts the job's
# assigned GPUs from 0. A load ends when its process or the job exits, except by SIGKILL.
#
#   gpu K BUSY MIB      set this process's load on GPU K; options of `load` may follow
#   release K           end this process's load on GPU K
#   hold SECONDS        sleep, but react to signals at once
#   child 'SCRIPT'      run SCRIPT in a background child process
#   daemonize 'SCRIPT'  run SCRIPT in an orphaned process with its own session
#   world DIRECTIVE     append any directive to the fake driver's world
#   mark NAME           write this process's PID to the pool's marks/NAME
#   run_time            print the seconds since the starter began
set -eu

export FAKE_GPU_DIR=${FAKE_GPU_DIR:-/pool/gpu}

# A file PID.K for each running load. HTCondor kills leftover processes without warning,
# so the job's first process ends their loads too.
if [[ -v JOB_LOADS ]]; then
    owned=$$.
else
    JOB_LOADS=$(mktemp -d "$PWD/loads.XXXXXX")
    export JOB_LOADS
    owned=
fi

world() {
    echo "$EPOCHREALTIME $*" >>"$FAKE_GPU_DIR/world"
}

# Prints the fake driver's name for the K-th assigned GPU.
device() {
    local ids id
    IFS=', ' read -ra ids <<<"${_CONDOR_AssignedGPUs:-${CUDA_VISIBLE_DEVICES:-}}"
    id=${ids[$1]:-}
    case $id in
    GPU-a0c0de*) echo $((16#${id:10:2})) ;;
    MIG-b0c0*) echo $((16#${id:8:2}))/$((16#${id:10:2})) ;;
    GPU-58580000*) hip_device XX ;;
    GPU-??ff????) hip_device "${id:4:2}" ;;
    GPU-??ff????-*) hip_device "${id:4:2}${id:25:2}${id:28}" ;;
    *[0-9]) by_ordinal "${id##*[!0-9]}" ;;
    *) false ;;
    esac || {
        echo "job.sh: GPU $1 of \"${ids[*]}\" is not a fake GPU" >&2
        return 1
    }
}

# Discovery numbers CUDA's devices, and then HIP's.
by_ordinal() {
    local found
    found=$(awk -v ordinal="$1" '
        $2 == "gpu" && !seen[$3]++ { gpus[count++] = $3 }
        $2 == "cuda-order" { reverse = ($3 == "reverse") }
        END {
            if (ordinal >= count) print "hip" ordinal - count
            else print gpus[reverse ? count - 1 - ordinal : ordinal]
        }' "$FAKE_GPU_DIR/world")
    case $found in
    hip*) hip_device "" "${found#hip}" ;;
    *) echo "$found" ;;
    esac
}

# Usage: hip_device START [SKIP]
# Prints the first of HIP's devices whose UUID starts so, after skipping SKIP of them.
hip_device() {
    LD_PRELOAD=/pool/lib/libamdhip64.so.6 awk -v start="^$1" -v skip="${2:-0}" '
        $2 ~ start && skip-- == 0 { print $1; found = 1 }
        END { exit !found }' /dev/fake-hip-devices
}

gpu() {
    local name
    name=$(device "$1")
    echo "$name $$" >"$JOB_LOADS/$$.$1"
    world load "$name" $$ "${@:2}"
}

release() {
    end_load "$JOB_LOADS/$$.$1"
}

end_load() {
    local load
    if read -r load 2>/dev/null <"$1"; then
        world end "$load"
        rm -f "$1"
    fi
}

end_owned_loads() {
    local file
    for file in "$JOB_LOADS/$owned"*; do
        end_load "$file"
    done
}

hold() {
    sleep "$1" &
    wait $!
}

child() {
    "$0" <(echo "$1") &
}

daemonize() {
    setsid --fork "$0" <(echo "$1") </dev/null
}

mark() {
    echo $$ >"/pool/marks/.$1"
    mv "/pool/marks/.$1" "/pool/marks/$1"
}

run_time() {
    awk -v ticks="$(getconf CLK_TCK)" 'NR == 1 { now = $1 } NR == 2 { print now - $22 / ticks }' \
        /proc/uptime "/unhidden-proc/$PPID/stat"
}

trap end_owned_loads EXIT
trap 'exit 143' TERM
eval "$(<"$1")"
