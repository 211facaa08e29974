# Prometheus rules for the file that `condor_gpu_monitor -prometheus` writes. See outputs.md.
groups:
  - name: condor_gpu_monitor
    rules:
      # The file outlives the monitor, so the alerts go by this and not by the file's own status.
      # Each `for` is longer than these 180 s, so that a last report alone sets off nothing.
      - record: instance:condor_gpu_monitor_status:fresh
        expr: |
          condor_gpu_monitor_status == 1
          and on (instance) time() - condor_gpu_monitor_report_timestamp_seconds < 180

      # One alert for a card, however many MIG instances it has. With topk the join cannot fail.
      - alert: CondorGpuSick
        expr: |
          max without (gpu) (
            (condor_gpu_state{state=~"lost|unresponsive|needs-reset"} == 1)
            * on (instance, gpu) group_left (card, name) topk by (instance, gpu) (1, condor_gpu_info)
          )
          and on (instance) instance:condor_gpu_monitor_status:fresh{status!~"paused|stopped"}
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.card }} on {{ $labels.instance }} is sick: {{ $labels.state }}'
          description: GPUsMonitorReason in the node's slot ads says why.

      # The value is the process's MiB, or 0 where the driver does not tell.
      - alert: CondorGpuOccupied
        expr: |
          (condor_gpu_occupant_memory_bytes / 2^20 or 0 * condor_gpu_occupant_info)
          and on (instance) instance:condor_gpu_monitor_status:fresh{status!~"paused|stopped"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.gpu }} on {{ $labels.instance }} is occupied by pid {{ $labels.pid }}{{ with $labels.user }} of {{ . }}{{ end }}{{ if $value }}, with {{ $value }} MiB{{ end }}'
          description: It began while no job held the GPU. End that process if a job has left it behind.

      # Looking back a day finds a file that has gone. A node that is down is left to other alerts.
      - alert: CondorGpuMonitorSilent
        expr: |
          time() - last_over_time(condor_gpu_monitor_report_timestamp_seconds[1d])
          and on (instance, job) up == 1
          unless on (instance) instance:condor_gpu_monitor_status:fresh{status!="stopped"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The GPU monitor on {{ $labels.instance }} last reported {{ $value | humanizeDuration }} ago
          description: Run condor_gpu_monitor -diagnose on the node, and check its clock.

      # With no driver, no GPU is listed. A monitor that keeps starting over is one alert.
      - alert: CondorGpuMonitorFailed
        expr: max without (status) (instance:condor_gpu_monitor_status:fresh{status=~"failed|starting"})
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: The GPU monitor on {{ $labels.instance }} can read no GPU
          description: GPUsMonitorReason in the node's slot ads says why.

      # A GPU that failed before it gave its UUID has no series, and shows only in the status.
      - alert: CondorGpuMonitorDegraded
        expr: |
          max without (status) (instance:condor_gpu_monitor_status:fresh{status="degraded"})
          unless on (instance) condor_gpu_state{state=~"lost|unresponsive|needs-reset|occupied"} == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The GPU monitor on {{ $labels.instance }} has a fault that no listed GPU explains
          description: GPUsMonitorReason in the node's slot ads says why.

      # After Prometheus restarts, the series of a slot's last job can linger for five minutes. So
      # the job is the "many" side of the join, and `for` is longer than that.
      - alert: CondorGpuJobIdle
        expr: |
          condor_gpu_slot_info{job_id!="", owner!=""}
          * on (instance, slot) group_left () max by (instance, slot) (condor_gpu_slot_idle_seconds > 2 * 3600)
          and on (instance, slot) condor_gpu_slot_attributed == 1
          and on (instance, slot) condor_gpu_slot_gpu_info{held="true"}
          and on (instance) instance:condor_gpu_monitor_status:fresh{status!~"paused|stopped"}
          unless on (instance, slot) (
            condor_gpu_slot_gpu_info{held="true"}
            and on (instance, gpu) condor_gpu_state{state=~"lost|unresponsive|needs-reset"} == 1
          )
        for: 10m
        labels:
          severity: info
        annotations:
          summary: Job {{ $labels.job_id }} of {{ $labels.owner }} has left its GPUs idle for {{ $value | humanizeDuration }}
          description: It runs in {{ $labels.slot }} on {{ $labels.instance }}.

      - alert: CondorGpuJobStalled
        expr: |
          condor_gpu_slot_info{job_id!="", owner!=""}
          * on (instance, slot) group_left () max by (instance, slot) (condor_gpu_slot_stalled_seconds > 1200)
          and on (instance) instance:condor_gpu_monitor_status:fresh{status!~"paused|stopped"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.job_id }} of {{ $labels.owner }} has been stalled for {{ $value | humanizeDuration }}
          description: It runs in {{ $labels.slot }} on {{ $labels.instance }}, where its GPUs are busy and do no work.

      # Where cards are capped on purpose, put that number of watts in the default's place.
      - alert: CondorGpuPowerLimitChanged
        expr: |
          condor_gpu_power_limit_watts != condor_gpu_power_default_limit_watts
          and on (instance) instance:condor_gpu_monitor_status:fresh{status!~"paused|stopped"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.card }} on {{ $labels.instance }} has a power limit of {{ $value }} W, which is not its default'
          description: nvidia-smi -q -d POWER shows the limits, and nvidia-smi -pl sets one. For AMD, see amd-smi.
