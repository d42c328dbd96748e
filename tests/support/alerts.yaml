# promtool's unit tests of k8s/monitoring/alerts.yaml.
rule_files: [rules.yaml]
tests:
  - name: all is well, but for callers' own mistakes and limits
    interval: 1m
    input_series:
      - {series: 'ray_serve_deployment_replica_healthy{application="vlmserve", deployment="Ingress"}', values: 1x40}
      - {series: 'vlmserve_requests_total{model="a", status="200"}', values: 0+100x40}
      - {series: 'vlmserve_requests_total{model="a", status="400"}', values: 0+100x40}
      - {series: 'vlmserve_requests_total{model="a", status="503"}', values: 0+1x40}
      - {series: 'vlmserve_answers_total{model="a", outcome="cut"}', values: 0+100x40}
    alert_rule_test:
      - {eval_time: 30m, alertname: VlmserveDown, exp_alerts: []}
      - {eval_time: 30m, alertname: VlmserveFailing, exp_alerts: []}
      - {eval_time: 30m, alertname: VlmserveOverloaded, exp_alerts: []}
      - {eval_time: 30m, alertname: VlmserveBadAnswers, exp_alerts: []}
  - name: all is wrong
    interval: 1m
    input_series:
      - {series: 'vlmserve_requests_total{model="a", status="503"}', values: 0+10x40}
      - {series: 'vlmserve_requests_total{model="none", status="429"}', values: 0+10x40}
      - {series: 'vlmserve_answers_total{model="a", outcome="looped"}', values: 0+10x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: VlmserveDown
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: {summary: No ingress replica is healthy.}}
      - eval_time: 30m
        alertname: VlmserveFailing
        exp_alerts:
          - {exp_labels: {severity: critical, model: a}, exp_annotations: {summary: Over 5% of requests to a fail.}}
      - eval_time: 30m
        alertname: VlmserveOverloaded
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Over 5% of requests are refused for lack of room.}
      - eval_time: 30m
        alertname: VlmserveBadAnswers
        exp_alerts:
          - exp_labels: {severity: warning, model: a}
            exp_annotations: {summary: Over 10% of answers of a loop or cannot be parsed.}
