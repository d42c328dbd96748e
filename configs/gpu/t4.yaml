# Models that share one T4.
# serve run configs/gpu/t4.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      accelerator_type: T4
      models:
        - source: microsoft/Florence-2-large
          name: florence
          replicas: {max: 4}
        - source: ibm-granite/granite-docling-258M
          name: docling
          replicas: {max: 4}
