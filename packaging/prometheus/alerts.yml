# For Prometheus's rule_files. The scrape job must be named jobfit.
groups:
  - name: jobfit
    rules:
      - alert: JobfitDown
        expr: up{job="jobfit"} == 0 or absent(up{job="jobfit"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The jobfit daemon does not answer.
          description: Jobs go through unchanged, and booked jobs may still use their whole request. See `journalctl -u jobfit`.

      # A daemon on standby is never ready, and that is no fault while another is.
      - alert: JobfitNotDeciding
        expr: max without (instance) (jobfit_ready) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No jobfit daemon is deciding jobs.
          description: It is learning, on standby or without its store. `jobfit status` says which.

      # The daemon cannot count calls that never reach it, but accounting shows the jobs that got no tag.
      - alert: JobfitFailingOpen
        expr: |
          sum without (tagged) (increase(jobfit_ended_jobs_total{tagged="false"}[1h])) >= 10
            > 0.2 * sum without (tagged) (increase(jobfit_ended_jobs_total[1h]))
          or
          sum without (cause) (increase(jobfit_passed_through_total{cause=~"abandoned|error|store_behind|tag_field"}[1h])) >= 10
            > 0.2 * increase(jobfit_submissions_total[1h])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of jobs go past jobfit undecided.
          description: The plugin is missing, cannot reach the daemon, or gets its answer too late. Run `jobfit doctor`.

      # The budget is a mean, about which the recent share moves.
      - alert: JobfitOverBudget
        expr: jobfit_recent_risk_ratio > 2 * jobfit_risk_budget_ratio
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: More jobs outgrow their booking than the risk budget allows.
          description: "`jobfit report` shows whose. The daemon books more by itself; `jobfit pause` stops it now."

      - alert: JobfitEvictionsOverBudget
        expr: jobfit_holds{rule="evictions_over_budget"} > 0
        labels: {severity: warning}
        annotations:
          summary: More runs were evicted than the eviction budget allows.
          description: The daemon has stopped booking for now. `jobfit report` shows whose, and `jobfit audit` names them.

      # systemd restarts an agent in seconds, and it counts as dead only once it has been away for 20 s.
      - alert: JobfitAgentDown
        expr: jobfit_nodes{agent="dead"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A node's jobfit agent is not back.
          description: Booked jobs that run there may stall above their booking. `jobfit doctor` names the node; see `journalctl -u jobfit-agent` on it.

      # A site that only observes or advises needs no agents.
      - alert: JobfitPromiseNotKept
        expr: jobfit_holds{rule=~"no_promise|no_agent"} > 0 and ignoring (rule) jobfit_enforcing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some jobs could not use their whole request if they were booked, so they are not.
          description: "`jobfit status` says why, and `jobfit doctor` how to fix it."

      - alert: JobfitNodeClosed
        expr: jobfit_closed_nodes > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: For two hours, some node has been closed to new jobs for want of memory.
          description: "`scontrol show reservation` lists each as jobfit-NODE. It opens when its overdrawn jobs end."

      - alert: JobfitFault
        expr: jobfit_faults > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A setting names a partition, QOS or account that the cluster lacks, or a pause is not stored.
          description: "`jobfit status` says which. Jobs meant for that setting get the default one."

      # The hold also covers a slurmdbd that answers with old news.
      - alert: JobfitAccountingStale
        expr: |
          sum without (rule) (jobfit_holds{rule="accounting_stale"}) > 0
          or max without (task) (time() - jobfit_task_last_success_timestamp_seconds{task=~"accounting|history .*"}) > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: jobfit is behind on how jobs have ended.
          description: It books nothing meanwhile. `jobfit status` has the error.

      # A cluster with few jobs has nothing to train on.
      - alert: JobfitModelStale
        expr: time() - jobfit_model_timestamp_seconds > 7 * 86400 and delta(jobfit_runs_learned[1d]) > 500
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: jobfit's models are over a week old, though jobs keep ending.
          description: Training fails, or its models do worse than the old. See `jobfit status` and the journal.
