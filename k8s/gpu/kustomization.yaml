# What all the GPU overlays share: a first group of workers, with cards. Each names its own card.
# Ray is told that these have no CPUs, so the other stages stay on the cheaper workers, and a card
# is given back as soon as its engines have left.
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
      - op: copy
        from: /spec/rayClusterConfig/workerGroupSpecs/0
        path: /spec/rayClusterConfig/workerGroupSpecs/0
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/groupName
        value: cards
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/maxReplicas
        value: 4
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/rayStartParams
        value: {num-cpus: "0"}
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
