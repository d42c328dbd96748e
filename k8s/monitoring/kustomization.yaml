# Needs the Prometheus Operator, and Grafana's dashboard sidecar.
resources: [podmonitor.yaml, alerts.yaml]
configMapGenerator:
  - name: vlmserve-dashboards
    files: [dashboards/service.json, dashboards/capacity.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
