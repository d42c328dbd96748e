resources: [../../base]
components: [../../gpu]
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchExpressions/0/values
        value: [NVIDIA-L40S]
replacements:
  - source: {kind: ConfigMap, name: vlmserve-configs, fieldPath: data.l40s}
    targets: [{select: {kind: RayService}, fieldPaths: [spec.serveConfigV2]}]
