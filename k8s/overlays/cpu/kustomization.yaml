resources: [../../base]
replacements:
  - sourceValue: "4"
    targets:
      - select: {kind: ConfigMap, name: vlmserve-configs}
        fieldPaths: [data.docling.applications.0.args.models.0.replicas.max]
        options: {create: true}
  - source: {kind: ConfigMap, name: vlmserve-configs, fieldPath: data.docling}
    targets: [{select: {kind: RayService}, fieldPaths: [spec.serveConfigV2]}]
