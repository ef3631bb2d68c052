# promtool test rules alerts_test.yml
# Each case names all the alerts that fire, so a false alarm fails it too.
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: "A healthy daemon, and one on standby"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_ready{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_ready{job="jobfit",instance="b"}', values: 0x40}
      - {series: 'jobfit_submissions_total{job="jobfit",instance="a"}', values: 0+100x40}
      - {series: 'jobfit_ended_jobs_total{job="jobfit",instance="a",tagged="true"}', values: 0+95x40}
      - {series: 'jobfit_ended_jobs_total{job="jobfit",instance="a",tagged="false"}', values: 0+5x40}
      - {series: 'jobfit_passed_through_total{job="jobfit",instance="a",cause="abandoned"}', values: 0+5x40}
      - {series: 'jobfit_recent_risk_ratio{job="jobfit",instance="a"}', values: 0.015x40}
      - {series: 'jobfit_risk_budget_ratio{job="jobfit",instance="a"}', values: 0.01x40}
      - {series: 'jobfit_job_changes_total{job="jobfit",instance="a",action="memory_wait"}', values: 0+1x40}
      - {series: 'jobfit_faults{job="jobfit",instance="a"}', values: 0x40}
      - {series: 'jobfit_job_changes_total{job="jobfit",instance="a",action="evict"}', values: 0x20 1x20}
      - {series: 'jobfit_enforcing{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_nodes{job="jobfit",instance="a",agent="live"}', values: 18x40}
      - {series: 'jobfit_nodes{job="jobfit",instance="a",agent="dead"}', values: 0x40}
      - {series: 'jobfit_closed_nodes{job="jobfit",instance="a"}', values: 0x40}
      - {series: 'jobfit_task_last_success_timestamp_seconds{job="jobfit",instance="a",task="accounting"}', values: 0+300x40}
      - {series: 'jobfit_model_timestamp_seconds{job="jobfit",instance="a"}', values: 0x40}
      - {series: 'jobfit_runs_learned{job="jobfit",instance="a"}', values: 0+100x40}
    promql_expr_test:
      - {expr: &firing 'sum without (alertstate) (ALERTS{alertstate="firing"})', eval_time: 2h, exp_samples: []}

  - name: "The daemon restarts, and later stays down"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1 0 1 1 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="JobfitDown",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "Nothing is scraped"
    interval: 5m
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="JobfitDown",severity="warning",job="jobfit"}', value: 1}]

  - name: "No daemon gets ready"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_ready{job="jobfit",instance="a"}', values: 0x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="JobfitNotDeciding",severity="warning",job="jobfit"}', value: 1}]

  - name: "The plugin is gone: no calls, and jobs end with no tag"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_submissions_total{job="jobfit",instance="a"}', values: 0x40}
      - {series: 'jobfit_ended_jobs_total{job="jobfit",instance="a",tagged="true"}', values: 0x40}
      - {series: 'jobfit_ended_jobs_total{job="jobfit",instance="a",tagged="false"}', values: 0+10x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples: [{labels: '{alertname="JobfitFailingOpen",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "A quiet cluster, with a stray job"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_ended_jobs_total{job="jobfit",instance="a",tagged="true"}', values: 0x40}
      - {series: 'jobfit_ended_jobs_total{job="jobfit",instance="a",tagged="false"}', values: 0 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 50m, exp_samples: []}

  - name: "The plugin gives up before the daemon answers"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_submissions_total{job="jobfit",instance="a"}', values: 0+100x40}
      - {series: 'jobfit_passed_through_total{job="jobfit",instance="a",cause="abandoned"}', values: 0+40x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples: [{labels: '{alertname="JobfitFailingOpen",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "Too many jobs outgrow their booking"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_recent_risk_ratio{job="jobfit",instance="a"}', values: 0.03x40}
      - {series: 'jobfit_risk_budget_ratio{job="jobfit",instance="a"}', values: 0.01x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="JobfitOverBudget",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "The configuration names a partition that is gone"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_faults{job="jobfit",instance="a"}', values: 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="JobfitFault",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "Too many runs are evicted"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_holds{job="jobfit",instance="a",rule="evictions_over_budget"}', values: 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="JobfitEvictionsOverBudget",severity="warning",job="jobfit",instance="a",rule="evictions_over_budget"}', value: 1}]

  - name: "An agent is back soon, and later is not"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_nodes{job="jobfit",instance="a",agent="dead"}', values: 0 1 0 0 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="JobfitAgentDown",severity="critical",job="jobfit",instance="a",agent="dead"}', value: 1}]

  - name: "The TaskProlog is gone"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_enforcing{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_holds{job="jobfit",instance="a",rule="no_promise"}', values: 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="JobfitPromiseNotKept",severity="warning",job="jobfit",instance="a",rule="no_promise"}', value: 1}]

  - name: "A new node has no agent"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_enforcing{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_holds{job="jobfit",instance="a",rule="no_agent"}', values: 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="JobfitPromiseNotKept",severity="warning",job="jobfit",instance="a",rule="no_agent"}', value: 1}]

  - name: "A site that only advises has no agents"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_enforcing{job="jobfit",instance="a"}', values: 0x40}
      - {series: 'jobfit_holds{job="jobfit",instance="a",rule="no_promise"}', values: 1x40}
      - {series: 'jobfit_nodes{job="jobfit",instance="a",agent="none"}', values: 18x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 2h, exp_samples: []}

  - name: "A node is closed for an hour, and later for good"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_closed_nodes{job="jobfit",instance="a"}', values: 1x11 0 1x27}
    promql_expr_test:
      - {expr: *firing, eval_time: 55m, exp_samples: []}
      - {expr: *firing, eval_time: 3h, exp_samples: []}
      - expr: *firing
        eval_time: 3h10m
        exp_samples: [{labels: '{alertname="JobfitNodeClosed",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "sacct stops answering"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_task_last_success_timestamp_seconds{job="jobfit",instance="a",task="accounting"}', values: 0 300x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="JobfitAccountingStale",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "One of two schedds gives no history"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_task_last_success_timestamp_seconds{job="jobfit",instance="a",task="history ap1"}', values: 0+300x40}
      - {series: 'jobfit_task_last_success_timestamp_seconds{job="jobfit",instance="a",task="history ap2"}', values: 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="JobfitAccountingStale",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "sacct answers, with old news"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_holds{job="jobfit",instance="a",rule="accounting_stale"}', values: 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="JobfitAccountingStale",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "Old models on a busy cluster"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_model_timestamp_seconds{job="jobfit",instance="a"}', values: -700000x40}
      - {series: 'jobfit_runs_learned{job="jobfit",instance="a"}', values: 0+100x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples: [{labels: '{alertname="JobfitModelStale",severity="warning",job="jobfit",instance="a"}', value: 1}]

  - name: "Old models on an idle cluster"
    interval: 5m
    input_series:
      - {series: 'up{job="jobfit",instance="a"}', values: 1x40}
      - {series: 'jobfit_model_timestamp_seconds{job="jobfit",instance="a"}', values: -700000x40}
      - {series: 'jobfit_runs_learned{job="jobfit",instance="a"}', values: 5000x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 2h, exp_samples: []}
