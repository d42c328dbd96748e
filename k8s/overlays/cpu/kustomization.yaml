resources: [../../base]
replacements:
  - source: {kind: ConfigMap, name: vlmserve-configs, fieldPath: data.docling}
    targets: [{select: {kind: RayService}, fieldPaths: [spec.serveConfigV2]}]
