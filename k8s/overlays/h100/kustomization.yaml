resources: [../../base]
components: [../../gpu]
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchExpressions/0/values
        value: [NVIDIA-H100-80GB-HBM3, NVIDIA-H100-PCIe, NVIDIA-H100-NVL]
      # The autoscaler cannot tell from a pod which card it will bring.
      - op: add
        path: /spec/rayClusterConfig/workerGroupSpecs/0/rayStartParams/resources
        value: '"{\"accelerator_type:H100\": 1}"'
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources
        value:
          requests: {cpu: "10", memory: 64Gi}
          limits: {cpu: "10", memory: 64Gi, nvidia.com/gpu: "1"}
replacements:
  - source: {kind: ConfigMap, name: vlmserve-configs, fieldPath: data.h100}
    targets: [{select: {kind: RayService}, fieldPaths: [spec.serveConfigV2]}]
