# A model that is too large for one L4, split over two.
# serve run configs/gpu/l4-pair.yaml
http_options: {host: 127.0.0.1, port: 8000}
applications:
  - name: vlmserve
    import_path: vlmserve.deployments.app:build
    args:
      accelerator_type: L4
      models:
        - source: mistralai/Pixtral-12B-2409
          name: pixtral
          tensor_parallel_size: 2
          replicas: {max: 4}
