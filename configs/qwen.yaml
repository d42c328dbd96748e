# Text chat: serve run configs/qwen.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      models:
        - source: Qwen/Qwen2.5-1.5B-Instruct
          name: qwen
