apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: vlmserve
spec:
  groups:
    - name: vlmserve
      rules:
        - alert: VlmserveDown
          expr: absent(ray_serve_deployment_replica_healthy{application="vlmserve", deployment="Ingress"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations: {summary: No ingress replica is healthy.}
        - alert: VlmserveFailing
          expr: >
            sum by (model) (rate(vlmserve_requests_total{status=~"5.."}[5m]))
            / sum by (model) (rate(vlmserve_requests_total[5m])) > 0.05
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "Over 5% of requests to {{ $labels.model }} fail."}
        - alert: VlmserveOverloaded
          expr: sum(rate(vlmserve_requests_total{status="429"}[5m])) / sum(rate(vlmserve_requests_total[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations: {summary: Over 5% of requests are refused for lack of room.}
        - alert: VlmserveBadAnswers
          expr: >
            sum by (model) (rate(vlmserve_answers_total{outcome=~"looped|unparseable"}[15m]))
            / sum by (model) (rate(vlmserve_answers_total[15m])) > 0.1
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "Over 10% of answers of {{ $labels.model }} loop or cannot be parsed."}
