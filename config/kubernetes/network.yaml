# The supervisor's address, which stays when its pod is replaced.
apiVersion: v1
kind: Service
metadata:
  name: troupe-supervisor
spec:
  selector: {app.kubernetes.io/name: troupe, app.kubernetes.io/component: supervisor}
  ports:
    - {name: troupe, port: 7447, targetPort: troupe}
---
# The key does not guard the ports of NCCL and of launched scripts, so other pods are kept out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: troupe
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: troupe}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: troupe}
