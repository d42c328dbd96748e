# Chat about images: serve run configs/pixtral.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      models:
        - source: mistralai/Pixtral-12B-2409
          name: pixtral
