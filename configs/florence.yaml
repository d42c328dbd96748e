# Captions, boxes, masks and OCR: serve run configs/florence.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      models:
        - source: microsoft/Florence-2-large
          name: florence
