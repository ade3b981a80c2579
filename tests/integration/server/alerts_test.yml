# For `promtool test rules`: a fleet that is well for 20 minutes, and then has every trouble at once.
rule_files: [../../../examples/alerts.yml]
tests:
  - interval: 5m
    input_series:
      - {series: 'profilelease_oldest_review_age_seconds', values: '0x4 2000x4'}
      - {series: 'profilelease_oldest_logout_age_seconds', values: '0 200 0 0 0 1000x4'}
      - {series: 'profilelease_profiles{state="quarantined"}', values: '0 1 0 0 0 1x4'}
      - {series: 'profilelease_incidents_total{cause="worker_crashed",outcome="retry"}', values: '0+1x4 20+20x4'}
      - {series: 'profilelease_refused_writes_total', values: '3x4 4+1x4'}
      - {series: 'profilelease_webhook_attempts_total{result="failed"}', values: '0x4 5+5x4'}
      - {series: 'up{job="profilelease"}', values: '1x4 0x4'}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{}', value: 7}]
