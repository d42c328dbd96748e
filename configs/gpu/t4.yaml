# Models that share one T4. It has no bfloat16, and granite-docling overflows float16.
# serve run configs/gpu/t4.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: deployments.app:build
    args:
      accelerator_type: T4
      preprocess: {replicas: {min: 2, max: 16}}
      postprocess: {replicas: {max: 8}}
      ingress: {replicas: {max: 4}}
      models:
        - source: microsoft/Florence-2-large
          name: florence
          gpu_share: 0.5
          replicas: {max: 4}
          engine: {dtype: float16, max_num_seqs: 32}
        - source: ibm-granite/granite-docling-258M
          name: docling
          gpu_share: 0.5
          replicas: {max: 4}
          engine: {dtype: float32, max_num_seqs: 32}
