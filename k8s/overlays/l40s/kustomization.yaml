resources: [../../base]
components: [../../gpu]
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchExpressions/0/values
        value: [NVIDIA-L40S]
      # The autoscaler cannot tell from a pod which card it will bring.
      - op: add
        path: /spec/rayClusterConfig/workerGroupSpecs/0/rayStartParams/resources
        value: '"{\"accelerator_type:L40S\": 1}"'
replacements:
  - source: {kind: ConfigMap, name: vlmserve-configs, fieldPath: data.l40s}
    targets: [{select: {kind: RayService}, fieldPaths: [spec.serveConfigV2]}]
