# Ten cards, eight of them on one node.
# serve run configs/gpu/multi-card.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      accelerator_type: H100
      models:
        - source: mistralai/Pixtral-12B-2409
          name: pixtral
          tensor_parallel_size: 2
        - source: mistralai/Mistral-Nemo-Instruct-2407
          name: nemo
          tensor_parallel_size: 8
