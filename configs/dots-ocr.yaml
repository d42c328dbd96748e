# Pages to Markdown and layout, in many languages: serve run configs/dots-ocr.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      models:
        - source: rednote-hilab/dots.ocr
          name: dots-ocr
          aliases: [model, rednote-hilab/dots.mocr]  # what the makers' own parser sends
