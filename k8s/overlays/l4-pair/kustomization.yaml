resources: [../../base]
components: [../../gpu]
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchExpressions/0/values
        value: [NVIDIA-L4]
      # The autoscaler cannot tell from a pod which card it will bring.
      - op: add
        path: /spec/rayClusterConfig/workerGroupSpecs/0/rayStartParams/resources
        value: '"{\"accelerator_type:L4\": 1}"'
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu
        value: "2"
replacements:
  - source: {kind: ConfigMap, name: vlmserve-configs, fieldPath: data.l4-pair}
    targets: [{select: {kind: RayService}, fieldPaths: [spec.serveConfigV2]}]
