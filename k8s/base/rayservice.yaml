apiVersion: ray.io/v1
kind: RayService
metadata:
  name: vlmserve
spec:
  serveConfigV2: "" # each overlay fills this from configs/
  upgradeStrategy: {type: NewCluster} # traffic moves once the new cluster is ready
  rayClusterDeletionDelaySeconds: 600 # limits.seconds, so that the old one finishes its requests
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token, secretName: vlmserve-ray-token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
      securityContext: &container-security
        {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # keeps replicas off the head
      template:
        metadata:
          labels: &labels {app: vlmserve}
        spec:
          securityContext: &pod-security
            {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
          volumes: &volumes
            - {name: models, persistentVolumeClaim: {claimName: vlmserve-models}}
            - {name: shared-mem, emptyDir: {medium: Memory}} # Ray's object store
          containers:
            - name: ray
              image: vlmserve:0.1.0-cpu
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
                - {name: metrics, containerPort: 8080}
              env: &env
                - name: VLMSERVE_API_KEY
                  valueFrom: {secretKeyRef: {name: vlmserve-api-key, key: key}}
                - name: HF_TOKEN
                  valueFrom: {secretKeyRef: {name: vlmserve-hub-token, key: token, optional: true}}
                # Ray's token controls the cluster, so Prometheus is not given it.
                - {name: RAY_AUTH_SKIP_METRICS, value: "1"}
              volumeMounts: &mounts
                - {name: models, mountPath: /models}
                - {name: shared-mem, mountPath: /dev/shm}
              securityContext: *container-security
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 12
        rayStartParams: {}
        template:
          metadata:
            labels: *labels
          spec:
            securityContext: *pod-security
            volumes: *volumes
            containers:
              - name: ray
                image: vlmserve:0.1.0-cpu
                resources:
                  requests: {cpu: "3", memory: 12Gi}
                  limits: {cpu: "3", memory: 12Gi}
                ports:
                  - {name: serve, containerPort: 8000}
                  - {name: metrics, containerPort: 8080}
                # Serve's proxy, not /health: one failed model must not take the pod out of the
                # Service. KubeRay adds the liveness probes and the head's.
                readinessProbe:
                  httpGet: {path: /-/healthz, port: serve}
                  periodSeconds: 5
                env: *env
                volumeMounts: *mounts
                securityContext: *container-security
