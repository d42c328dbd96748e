resources: [../../base]
components: [../../gpu]
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchExpressions/0/values
        value: [NVIDIA-H200]
      # The autoscaler cannot tell from a pod which card it will bring.
      - op: add
        path: /spec/rayClusterConfig/workerGroupSpecs/0/rayStartParams/resources
        value: '"{\"accelerator_type:H200\": 1}"'
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources
        value:
          requests: {cpu: "10", memory: 64Gi}
          limits: {cpu: "10", memory: 64Gi, nvidia.com/gpu: "1"}
replacements:
  - source: {kind: ConfigMap, name: vlmserve-configs, fieldPath: data.h200}
    targets: [{select: {kind: RayService}, fieldPaths: [spec.serveConfigV2]}]
