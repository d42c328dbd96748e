# Chat about images, small enough for a laptop: serve run configs/smolvlm.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      models:
        - source: HuggingFaceTB/SmolVLM-256M-Instruct
          name: smolvlm
