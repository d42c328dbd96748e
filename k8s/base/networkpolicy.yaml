apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vlmserve
spec:
  podSelector:
    matchLabels: {app: vlmserve}
  policyTypes: [Ingress]
  ingress:
    # Clients, who still need the API key.
    - ports: [{port: 8000}]
    # Ray's own traffic.
    - from:
        - podSelector:
            matchLabels: {app: vlmserve}
    # The operator, which deploys through Ray's dashboard.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: prometheus}
      ports: [{port: 8080}]
