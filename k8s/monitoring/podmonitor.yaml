# Each pod exports only its own series, so each is scraped once. Do not also scrape GET /metrics.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: vlmserve
spec:
  selector:
    matchLabels: {app: vlmserve}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      honorLabels: true # or the operator's own `endpoint` label replaces ours
      metricRelabelings:
        - sourceLabels: [__name__]
          regex: ray_(vlmserve_.*)
          targetLabel: __name__
          replacement: $1
