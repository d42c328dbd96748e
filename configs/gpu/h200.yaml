# Models that share one H200.
# serve run configs/gpu/h200.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      accelerator_type: H200
      models:
        - source: rednote-hilab/dots.ocr
          name: dots-ocr
          aliases: [model, rednote-hilab/dots.mocr]
          replicas: {max: 4}
          max_pixels: 11289600
        - source: microsoft/Florence-2-large
          name: florence
          replicas: {max: 4}
        - source: ibm-granite/granite-docling-258M
          name: docling
          replicas: {max: 4}
        - source: mistralai/Pixtral-12B-2409
          name: pixtral
          replicas: {max: 4}
        - source: CohereLabs/aya-vision-8b
          name: aya-vision
          replicas: {max: 4}
