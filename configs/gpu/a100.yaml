# Models that share one A100.
# serve run configs/gpu/a100.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      accelerator_type: A100
      models:
        - source: rednote-hilab/dots.ocr
          name: dots-ocr
          aliases: [model, rednote-hilab/dots.mocr]
          replicas: {max: 4}
        - source: microsoft/Florence-2-large
          name: florence
          replicas: {max: 4}
        - source: ibm-granite/granite-docling-258M
          name: docling
          replicas: {max: 4}
