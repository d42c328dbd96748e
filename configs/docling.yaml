# Pages to Markdown and layout, small enough for a laptop: serve run configs/docling.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      models:
        - source: ibm-granite/granite-docling-258M
          name: docling
