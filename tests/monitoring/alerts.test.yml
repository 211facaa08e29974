# For `promtool test rules`. Each instance is one case, and is named for it. A value stands for a
# minute, so a timestamp of 0+60x60 is a file that is fresh for an hour.
rule_files: [../../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a sick GPU
    interval: 1m
    input_series:
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="lost"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="lost", status="failed"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="lost", gpu="GPU-0", uuid="GPU-0-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="lost", gpu="GPU-0", state="lost"}', values: 1x9 0x50}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="hung"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="hung", status="degraded"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="hung", gpu="GPU-0", uuid="GPU-0-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="hung", gpu="GPU-0", state="unresponsive"}', values: 1x60}
      # Two series describe the one GPU.
      - {series: 'condor_gpu_info{instance="hung", gpu="GPU-0", uuid="GPU-0-0", card="GPU-0", name="H100", more="x"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="mig"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="mig", status="degraded"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="mig", gpu="MIG-0", uuid="MIG-0-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="mig", gpu="MIG-0", state="needs-reset"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="mig", gpu="MIG-1", uuid="MIG-1-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="mig", gpu="MIG-1", state="needs-reset"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="ok"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="ok", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="ok", gpu="GPU-0", uuid="GPU-0-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="ok", gpu="GPU-0", state="ok"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="ok", gpu="GPU-0", state="lost"}', values: 0x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="unknown"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="unknown", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="unknown", gpu="GPU-0", uuid="GPU-0-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="unknown", gpu="GPU-0", state="unknown"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="unknown", gpu="GPU-0", state="lost"}', values: 0x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="brief"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="brief", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="brief", gpu="GPU-0", uuid="GPU-0-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="brief", gpu="GPU-0", state="unresponsive"}', values: 0 1x3 0x55}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stale"}', values: 0x60}
      - {series: 'condor_gpu_monitor_status{instance="stale", status="degraded"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="stale", gpu="GPU-0", uuid="GPU-0-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="stale", gpu="GPU-0", state="lost"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stopped"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="stopped", status="stopped"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="stopped", gpu="GPU-0", uuid="GPU-0-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="stopped", gpu="GPU-0", state="lost"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="paused"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="paused", status="paused"}', values: 1x60}
      - {series: 'condor_gpu_info{instance="paused", gpu="GPU-0", uuid="GPU-0-0", card="GPU-0", name="H100"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="paused", gpu="GPU-0", state="lost"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 4m, alertname: CondorGpuSick, exp_alerts: []}
      - eval_time: 5m
        alertname: CondorGpuSick
        exp_alerts:
          - exp_labels: {severity: critical, instance: lost, card: GPU-0, name: H100, state: lost}
            exp_annotations:
              summary: "GPU-0 on lost is sick: lost"
              description: GPUsMonitorReason in the node's slot ads says why.
          - &hung
            exp_labels: {severity: critical, instance: hung, card: GPU-0, name: H100, state: unresponsive}
            exp_annotations:
              summary: "GPU-0 on hung is sick: unresponsive"
              description: GPUsMonitorReason in the node's slot ads says why.
          - &mig
            exp_labels: {severity: critical, instance: mig, card: GPU-0, name: H100, state: needs-reset}
            exp_annotations:
              summary: "GPU-0 on mig is sick: needs-reset"
              description: GPUsMonitorReason in the node's slot ads says why.
      - eval_time: 10m
        alertname: CondorGpuSick
        exp_alerts:
          - *hung
          - *mig

  - name: a silent monitor
    interval: 1m
    input_series:
      - {series: 'up{instance="killed"}', values: 1x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="killed"}', values: 0x60}
      - {series: 'condor_gpu_monitor_status{instance="killed", status="ok"}', values: 1x60}
      - {series: 'up{instance="stopped"}', values: 1x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stopped"}', values: 0x60}
      - {series: 'condor_gpu_monitor_status{instance="stopped", status="stopped"}', values: 1x60}
      - {series: 'up{instance="deleted"}', values: 1x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="deleted"}', values: 0 stale}
      - {series: 'condor_gpu_monitor_status{instance="deleted", status="ok"}', values: 1 stale}
      - {series: 'up{instance="ok"}', values: 1x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="ok"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="ok", status="ok"}', values: 1x60}
      - {series: 'up{instance="paused"}', values: 1x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="paused"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="paused", status="paused"}', values: 1x60}
      - {series: 'up{instance="failed"}', values: 1x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="failed"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="failed", status="failed"}', values: 1x60}
      - {series: 'up{instance="restarted"}', values: 1x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="restarted"}', values: 0x8 540+60x51}
      - {series: 'condor_gpu_monitor_status{instance="restarted", status="ok"}', values: 1x60}
      - {series: 'up{instance="down"}', values: 1 0x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="down"}', values: 0 stale}
      - {series: 'condor_gpu_monitor_status{instance="down", status="ok"}', values: 1 stale}
      - {series: 'up{instance="retired"}', values: 1 stale}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="retired"}', values: 0 stale}
      - {series: 'condor_gpu_monitor_status{instance="retired", status="ok"}', values: 1 stale}
      - {series: 'up{instance="no-monitor"}', values: 1x1500}
      - {series: 'up{instance="relabelled"}', values: 1x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="relabelled", rack="old"}', values: 0 stale}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="relabelled"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="relabelled", status="ok"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 9m, alertname: CondorGpuMonitorSilent, exp_alerts: []}
      - eval_time: 10m
        alertname: CondorGpuMonitorSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: stopped}
            exp_annotations:
              summary: "The GPU monitor on stopped last reported 10m 0s ago"
              description: Run condor_gpu_monitor -diagnose on the node, and check its clock.
      - eval_time: 13m
        alertname: CondorGpuMonitorSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: killed}
            exp_annotations:
              summary: "The GPU monitor on killed last reported 13m 0s ago"
              description: Run condor_gpu_monitor -diagnose on the node, and check its clock.
          - exp_labels: {severity: warning, instance: stopped}
            exp_annotations:
              summary: "The GPU monitor on stopped last reported 13m 0s ago"
              description: Run condor_gpu_monitor -diagnose on the node, and check its clock.
          - exp_labels: {severity: warning, instance: deleted}
            exp_annotations:
              summary: "The GPU monitor on deleted last reported 13m 0s ago"
              description: Run condor_gpu_monitor -diagnose on the node, and check its clock.

  - name: a file that has gone is forgotten after a day
    interval: 1m
    input_series:
      - {series: 'up{instance="deleted"}', values: 1x1500}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="deleted"}', values: 0 stale}
      - {series: 'condor_gpu_monitor_status{instance="deleted", status="ok"}', values: 1 stale}
    alert_rule_test:
      - eval_time: 1380m
        alertname: CondorGpuMonitorSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: deleted}
            exp_annotations:
              summary: "The GPU monitor on deleted last reported 23h 0m 0s ago"
              description: Run condor_gpu_monitor -diagnose on the node, and check its clock.
      - {eval_time: 1441m, alertname: CondorGpuMonitorSilent, exp_alerts: []}

  - name: a monitor that lists no sick GPU
    interval: 1m
    input_series:
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="no-driver"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="no-driver", status="failed"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="looping"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="looping", status="failed"}', values: 1x4 0x4 1x50}
      - {series: 'condor_gpu_monitor_status{instance="looping", status="starting"}', values: 0x4 1x4 0x50}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="slow-start"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="slow-start", status="starting"}', values: 1x2 0x57}
      - {series: 'condor_gpu_monitor_status{instance="slow-start", status="ok"}', values: 0x2 1x57}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="nameless"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="nameless", status="degraded"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="nameless", gpu="GPU-0", state="lost"}', values: 0x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="explained"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="explained", status="degraded"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="explained", gpu="GPU-0", state="lost"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stale-failed"}', values: 0x60}
      - {series: 'condor_gpu_monitor_status{instance="stale-failed", status="failed"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stale-degraded"}', values: 0x60}
      - {series: 'condor_gpu_monitor_status{instance="stale-degraded", status="degraded"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="paused"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="paused", status="paused"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 14m, alertname: CondorGpuMonitorFailed, exp_alerts: []}
      - eval_time: 15m
        alertname: CondorGpuMonitorFailed
        exp_alerts:
          - exp_labels: {severity: critical, instance: no-driver}
            exp_annotations:
              summary: "The GPU monitor on no-driver can read no GPU"
              description: GPUsMonitorReason in the node's slot ads says why.
          - exp_labels: {severity: critical, instance: looping}
            exp_annotations:
              summary: "The GPU monitor on looping can read no GPU"
              description: GPUsMonitorReason in the node's slot ads says why.
      - {eval_time: 29m, alertname: CondorGpuMonitorDegraded, exp_alerts: []}
      - eval_time: 30m
        alertname: CondorGpuMonitorDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: nameless}
            exp_annotations:
              summary: "The GPU monitor on nameless has a fault that no listed GPU explains"
              description: GPUsMonitorReason in the node's slot ads says why.

  - name: an idle job
    interval: 1m
    input_series:
      # Here each slot is a case.
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="node"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="node", status="degraded"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="idle", job_id="12.3", owner="bob@pool"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="node", slot="idle"}', values: 7260+60x60}
      - {series: 'condor_gpu_slot_attributed{instance="node", slot="idle"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="node", slot="idle", gpu="GPU-0", held="true"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="node", slot="idle", gpu="GPU-2", held="true"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="wakes", job_id="1.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="node", slot="wakes"}', values: 7260+60x10 0x49}
      - {series: 'condor_gpu_slot_attributed{instance="node", slot="wakes"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="node", slot="wakes", gpu="GPU-0", held="true"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="not-long", job_id="1.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="node", slot="not-long"}', values: 3600+60x60}
      - {series: 'condor_gpu_slot_attributed{instance="node", slot="not-long"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="node", slot="not-long", gpu="GPU-0", held="true"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="device-figures", job_id="1.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="node", slot="device-figures"}', values: 7260+60x60}
      - {series: 'condor_gpu_slot_attributed{instance="node", slot="device-figures"}', values: 0x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="node", slot="device-figures", gpu="GPU-0", held="true"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="holds-none", job_id="1.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="node", slot="holds-none"}', values: 7260+60x60}
      - {series: 'condor_gpu_slot_attributed{instance="node", slot="holds-none"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="node", slot="holds-none", gpu="GPU-0", held="false"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="undescribed"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="node", slot="undescribed"}', values: 7260+60x60}
      - {series: 'condor_gpu_slot_attributed{instance="node", slot="undescribed"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="node", slot="undescribed", gpu="GPU-0", held="true"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="on-a-sick-gpu", job_id="1.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="node", slot="on-a-sick-gpu"}', values: 7260+60x60}
      - {series: 'condor_gpu_slot_attributed{instance="node", slot="on-a-sick-gpu"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="node", slot="on-a-sick-gpu", gpu="GPU-1", held="true"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="node", gpu="GPU-1", state="needs-reset"}', values: 1x60}
      # Its first job ends unmarked, as across a restart of Prometheus, and the second has no figure yet.
      - {series: 'condor_gpu_slot_info{instance="node", slot="reused", job_id="1.0", owner="ann"}', values: 1x2}
      - {series: 'condor_gpu_slot_idle_seconds{instance="node", slot="reused"}', values: 7260+60x2}
      - {series: 'condor_gpu_slot_attributed{instance="node", slot="reused"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="node", slot="reused", gpu="GPU-0", held="true"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="reused", job_id="2.0", owner="eve"}', values: _x3 1x57}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stale"}', values: 0x60}
      - {series: 'condor_gpu_monitor_status{instance="stale", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="stale", slot="idle", job_id="1.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="stale", slot="idle"}', values: 7260+60x60}
      - {series: 'condor_gpu_slot_attributed{instance="stale", slot="idle"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="stale", slot="idle", gpu="GPU-0", held="true"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stopped"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="stopped", status="stopped"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="stopped", slot="idle", job_id="1.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="stopped", slot="idle"}', values: 7260+60x60}
      - {series: 'condor_gpu_slot_attributed{instance="stopped", slot="idle"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="stopped", slot="idle", gpu="GPU-0", held="true"}', values: 1x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="paused"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="paused", status="paused"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="paused", slot="idle", job_id="1.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_idle_seconds{instance="paused", slot="idle"}', values: 7260+60x60}
      - {series: 'condor_gpu_slot_attributed{instance="paused", slot="idle"}', values: 1x60}
      - {series: 'condor_gpu_slot_gpu_info{instance="paused", slot="idle", gpu="GPU-0", held="true"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 9m, alertname: CondorGpuJobIdle, exp_alerts: []}
      - eval_time: 10m
        alertname: CondorGpuJobIdle
        exp_alerts:
          - exp_labels: {severity: info, instance: node, slot: idle, job_id: "12.3", owner: bob@pool}
            exp_annotations:
              summary: "Job 12.3 of bob@pool has left its GPUs idle for 2h 11m 0s"
              description: It runs in idle on node.
          - exp_labels: {severity: info, instance: node, slot: wakes, job_id: "1.0", owner: ann}
            exp_annotations:
              summary: "Job 1.0 of ann has left its GPUs idle for 2h 11m 0s"
              description: It runs in wakes on node.
      - eval_time: 15m
        alertname: CondorGpuJobIdle
        exp_alerts:
          - exp_labels: {severity: info, instance: node, slot: idle, job_id: "12.3", owner: bob@pool}
            exp_annotations:
              summary: "Job 12.3 of bob@pool has left its GPUs idle for 2h 16m 0s"
              description: It runs in idle on node.

  - name: a stalled job
    interval: 1m
    input_series:
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="node"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="node", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="hung", job_id="12.3", owner="bob"}', values: 1x60}
      - {series: 'condor_gpu_slot_stalled_seconds{instance="node", slot="hung"}', values: 60+60x60}
      - {series: 'condor_gpu_slot_info{instance="node", slot="waits", job_id="1.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_stalled_seconds{instance="node", slot="waits"}', values: 60+60x25 0x34}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stale"}', values: 0x60}
      - {series: 'condor_gpu_monitor_status{instance="stale", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_slot_info{instance="stale", slot="hung", job_id="2.0", owner="ann"}', values: 1x60}
      - {series: 'condor_gpu_slot_stalled_seconds{instance="stale", slot="hung"}', values: 9000x60}
    alert_rule_test:
      - {eval_time: 29m, alertname: CondorGpuJobStalled, exp_alerts: []}
      - eval_time: 30m
        alertname: CondorGpuJobStalled
        exp_alerts:
          - exp_labels: {severity: warning, instance: node, slot: hung, job_id: "12.3", owner: bob}
            exp_annotations:
              summary: "Job 12.3 of bob has been stalled for 31m 0s"
              description: It runs in hung on node, where its GPUs are busy and do no work.

  - name: an occupied GPU
    interval: 1m
    input_series:
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="node"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="node", status="degraded"}', values: 1x60}
      - {series: 'condor_gpu_state{instance="node", gpu="GPU-0", state="occupied"}', values: 1x60}
      - {series: 'condor_gpu_occupant_info{instance="node", gpu="GPU-0", pid="77", user="bob"}', values: 1x60}
      - {series: 'condor_gpu_occupant_memory_bytes{instance="node", gpu="GPU-0", pid="77", user="bob"}', values: 81788928000x60}
      - {series: 'condor_gpu_occupant_info{instance="node", gpu="GPU-1", pid="78"}', values: 1x60}
      - {series: 'condor_gpu_occupant_info{instance="node", gpu="GPU-2", pid="79"}', values: 1x5 stale}
    alert_rule_test:
      - {eval_time: 9m, alertname: CondorGpuOccupied, exp_alerts: []}
      - eval_time: 10m
        alertname: CondorGpuOccupied
        exp_alerts:
          - exp_labels: {severity: warning, instance: node, gpu: GPU-0, pid: "77", user: bob}
            exp_annotations:
              summary: GPU-0 on node is occupied by pid 77 of bob, with 78000 MiB
              description: It began while no job held the GPU. End that process if a job has left it behind.
          - exp_labels: {severity: warning, instance: node, gpu: GPU-1, pid: "78"}
            exp_annotations:
              summary: GPU-1 on node is occupied by pid 78
              description: It began while no job held the GPU. End that process if a job has left it behind.
      - {eval_time: 40m, alertname: CondorGpuMonitorDegraded, exp_alerts: []}
      - {eval_time: 40m, alertname: CondorGpuSick, exp_alerts: []}

  - name: a changed power limit
    interval: 1m
    input_series:
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="changed"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="changed", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_power_limit_watts{instance="changed", card="GPU-0"}', values: 250x60}
      - {series: 'condor_gpu_power_default_limit_watts{instance="changed", card="GPU-0"}', values: 300x60}
      - {series: 'condor_gpu_power_limit_watts{instance="changed", card="GPU-1"}', values: 350x15 300x44}
      - {series: 'condor_gpu_power_default_limit_watts{instance="changed", card="GPU-1"}', values: 300x60}
      - {series: 'condor_gpu_power_limit_watts{instance="changed", card="GPU-2"}', values: 300x60}
      - {series: 'condor_gpu_power_default_limit_watts{instance="changed", card="GPU-2"}', values: 300x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="brief"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="brief", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_power_limit_watts{instance="brief", card="GPU-0"}', values: 250x10 300x49}
      - {series: 'condor_gpu_power_default_limit_watts{instance="brief", card="GPU-0"}', values: 300x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="no-default"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="no-default", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_power_limit_watts{instance="no-default", card="GPU-0"}', values: 250x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stale"}', values: 0x60}
      - {series: 'condor_gpu_monitor_status{instance="stale", status="ok"}', values: 1x60}
      - {series: 'condor_gpu_power_limit_watts{instance="stale", card="GPU-0"}', values: 250x60}
      - {series: 'condor_gpu_power_default_limit_watts{instance="stale", card="GPU-0"}', values: 300x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="stopped"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="stopped", status="stopped"}', values: 1x60}
      - {series: 'condor_gpu_power_limit_watts{instance="stopped", card="GPU-0"}', values: 250x60}
      - {series: 'condor_gpu_power_default_limit_watts{instance="stopped", card="GPU-0"}', values: 300x60}
      - {series: 'condor_gpu_monitor_report_timestamp_seconds{instance="paused"}', values: 0+60x60}
      - {series: 'condor_gpu_monitor_status{instance="paused", status="paused"}', values: 1x60}
      - {series: 'condor_gpu_power_limit_watts{instance="paused", card="GPU-0"}', values: 250x60}
      - {series: 'condor_gpu_power_default_limit_watts{instance="paused", card="GPU-0"}', values: 300x60}
    alert_rule_test:
      - {eval_time: 14m, alertname: CondorGpuPowerLimitChanged, exp_alerts: []}
      - eval_time: 15m
        alertname: CondorGpuPowerLimitChanged
        exp_alerts:
          - &lowered
            exp_labels: {severity: warning, instance: changed, card: GPU-0}
            exp_annotations:
              summary: "GPU-0 on changed has a power limit of 250 W, which is not its default"
              description: nvidia-smi -q -d POWER shows the limits, and nvidia-smi -pl sets one. For AMD, see amd-smi.
          - exp_labels: {severity: warning, instance: changed, card: GPU-1}
            exp_annotations:
              summary: "GPU-1 on changed has a power limit of 350 W, which is not its default"
              description: nvidia-smi -q -d POWER shows the limits, and nvidia-smi -pl sets one. For AMD, see amd-smi.
      - eval_time: 16m
        alertname: CondorGpuPowerLimitChanged
        exp_alerts:
          - *lowered
