# Models that share one A100. Sized for 40 GB; the shares grow with an 80 GB card.
# serve run configs/gpu/a100.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: deployments.app:build
    args:
      accelerator_type: A100
      preprocess: {replicas: {min: 2, max: 16}}
      postprocess: {replicas: {max: 8}}
      ingress: {replicas: {max: 4}}
      models:
        - source: rednote-hilab/dots.ocr
          name: dots-ocr
          aliases: [model, rednote-hilab/dots.mocr]
          gpu_share: 0.55
          replicas: {max: 4}
          engine: {max_num_seqs: 48}
        - source: microsoft/Florence-2-large
          name: florence
          gpu_share: 0.28
          replicas: {max: 4}
          engine: {max_num_seqs: 128, max_num_batched_tokens: 16384}
        - source: ibm-granite/granite-docling-258M
          name: docling
          gpu_share: 0.17
          replicas: {max: 4}
          engine: {max_num_seqs: 96, max_num_batched_tokens: 16384}
