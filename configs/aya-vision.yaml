# Chat about images, in many languages: serve run configs/aya-vision.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      models:
        - source: CohereLabs/aya-vision-8b
          name: aya-vision
