resources: [../../configs, rayservice.yaml, models.yaml, networkpolicy.yaml]
# The configs listen on loopback, and a pod must listen on all addresses. Needs kustomize 5.8.
replacements:
  - sourceValue: 0.0.0.0
    targets:
      - select: {kind: ConfigMap, name: vlmserve-configs}
        fieldPaths:
          - data.docling.http_options.host
          - data.t4.http_options.host
          - data.l4.http_options.host
          - data.l4-pair.http_options.host
          - data.a10g.http_options.host
          - data.l40s.http_options.host
          - data.a100.http_options.host
          - data.h100.http_options.host
          - data.h200.http_options.host
