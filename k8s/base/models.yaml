# The hub cache, shared so that a new pod downloads nothing.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vlmserve-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
