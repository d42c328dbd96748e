resources: [../../base]
components: [../../gpu]
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchExpressions/0/values
        value: [NVIDIA-A100-SXM4-40GB, NVIDIA-A100-PCIE-40GB, NVIDIA-A100-SXM4-80GB, NVIDIA-A100-80GB-PCIe]
      # The autoscaler cannot tell from a pod which card it will bring.
      - op: add
        path: /spec/rayClusterConfig/workerGroupSpecs/0/rayStartParams/resources
        value: '"{\"accelerator_type:A100\": 1}"'
replacements:
  - source: {kind: ConfigMap, name: vlmserve-configs, fieldPath: data.a100}
    targets: [{select: {kind: RayService}, fieldPaths: [spec.serveConfigV2]}]
