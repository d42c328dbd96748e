# Models that share one L40S.
# serve run configs/gpu/l40s.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: deployments.app:build
    args:
      accelerator_type: L40S
      preprocess: {replicas: {min: 2, max: 16}}
      postprocess: {replicas: {max: 8}}
      ingress: {replicas: {max: 4}}
      models:
        - source: rednote-hilab/dots.ocr
          name: dots-ocr
          aliases: [model, rednote-hilab/dots.mocr]
          gpu_share: 0.5
          replicas: {max: 4}
          engine: {max_num_seqs: 48}
        - source: microsoft/Florence-2-large
          name: florence
          gpu_share: 0.2
          replicas: {max: 4}
          engine: {max_num_seqs: 96, max_num_batched_tokens: 8192}
        - source: ibm-granite/granite-docling-258M
          name: docling
          gpu_share: 0.12
          replicas: {max: 4}
          engine: {max_num_seqs: 64, max_num_batched_tokens: 8192}
        - source: Qwen/Qwen2.5-1.5B-Instruct
          name: qwen
          gpu_share: 0.18
          replicas: {max: 4}
          engine: {max_num_seqs: 64}
