# Models that share one H200.
# serve run configs/gpu/h200.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: deployments.app:build
    args:
      accelerator_type: H200
      preprocess: {replicas: {min: 2, max: 16}}
      postprocess: {replicas: {max: 8}}
      ingress: {replicas: {max: 4}}
      models:
        - source: rednote-hilab/dots.ocr
          name: dots-ocr
          aliases: [model, rednote-hilab/dots.mocr]
          gpu_share: 0.22
          replicas: {max: 4}
          max_pixels: 11289600
          engine: {max_num_seqs: 96}
        - source: microsoft/Florence-2-large
          name: florence
          gpu_share: 0.14
          replicas: {max: 4}
          engine: {max_num_seqs: 256, max_num_batched_tokens: 32768}
        - source: ibm-granite/granite-docling-258M
          name: docling
          gpu_share: 0.07
          replicas: {max: 4}
          engine: {max_num_seqs: 128, max_num_batched_tokens: 16384}
        - source: mistralai/Pixtral-12B-2409
          name: pixtral
          gpu_share: 0.34
          replicas: {max: 4}
          engine: {max_num_seqs: 64}
        - source: CohereLabs/aya-vision-8b
          name: aya-vision
          gpu_share: 0.23
          replicas: {max: 4}
          engine: {max_num_seqs: 32}
