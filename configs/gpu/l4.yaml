# Models that share one L4.
# serve run configs/gpu/l4.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: deployments.app:build
    args:
      accelerator_type: L4
      preprocess: {replicas: {min: 2, max: 16}}
      postprocess: {replicas: {max: 8}}
      ingress: {replicas: {max: 4}}
      models:
        - source: rednote-hilab/dots.ocr
          name: dots-ocr
          aliases: [model, rednote-hilab/dots.mocr]
          gpu_share: 0.6
          replicas: {max: 4}
          max_pixels: 4000000
          engine: {max_num_seqs: 16}
        - source: microsoft/Florence-2-large
          name: florence
          gpu_share: 0.25
          replicas: {max: 4}
          engine: {max_num_seqs: 32}
        - source: ibm-granite/granite-docling-258M
          name: docling
          gpu_share: 0.15
          replicas: {max: 4}
          engine: {max_num_seqs: 32}
