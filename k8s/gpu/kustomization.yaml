# What all the GPU overlays share. Each names its own card.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/image
        value: vlmserve:0.1.0-gpu
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/image
        value: vlmserve:0.1.0-gpu
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources
        value:
          requests: {cpu: "7", memory: 28Gi}
          limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
      - op: add
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      - op: add
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/affinity
        value:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: nvidia.com/gpu.product, operator: In, values: []}]
