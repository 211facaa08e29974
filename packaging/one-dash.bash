
# Completes -once as well as --once.
# shellcheck shell=bash
_condor_gpu_monitor_any_dashes() {
    local word=$2 previous=$3
    [[ $word == -[a-z]* ]] && word=-$word
    [[ $previous == -[a-z]?* ]] && previous=-$previous
    _condor_gpu_monitor "$1" "$word" "$previous"
    if [[ $word != "$2" ]]; then
        COMPREPLY=("${COMPREPLY[@]#-}")
    fi
}
complete -F _condor_gpu_monitor_any_dashes -o bashdefault -o default condor_gpu_monitor
