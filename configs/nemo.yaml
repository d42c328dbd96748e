# Text chat: serve run configs/nemo.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      models:
        - source: mistralai/Mistral-Nemo-Instruct-2407
          name: nemo
