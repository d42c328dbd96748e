resources: [../../base]
components: [../../gpu]
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchExpressions/0/values
        value: [NVIDIA-H100-80GB-HBM3, NVIDIA-H100-PCIe, NVIDIA-H100-NVL]
replacements:
  - source: {kind: ConfigMap, name: vlmserve-configs, fieldPath: data.h100}
    targets: [{select: {kind: RayService}, fieldPaths: [spec.serveConfigV2]}]
