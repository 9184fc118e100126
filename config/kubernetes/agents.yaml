# The agents. Each pod is a node of the cluster, keeps nothing, and may be preempted.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: troupe-agent
spec:
  replicas: 2
  strategy:
    # A spare pod might wait for ever for the GPUs that an old one holds.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: troupe, app.kubernetes.io/component: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: troupe, app.kubernetes.io/component: agent}
    spec:
      # Time for a drain, in which the last holders of a job's state write a checkpoint.
      terminationGracePeriodSeconds: 300
      # So that the loss of one machine leaves a holder.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: troupe, app.kubernetes.io/component: agent}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Makes the pause container pid 1, which reaps orphaned processes.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The Secret's file belongs to root and is open to the group, so troupe would refuse it.
        - name: key
          image: troupe
          command: [install, -D, -m, "600", /secret/cluster.key, /run/troupe/home/cluster.key]
          volumeMounts:
            - {name: key, mountPath: /secret, readOnly: true}
            - {name: home, mountPath: /run/troupe}
          resources:
            limits: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: agent
          image: troupe
          command: [troupe, agent, --address, $(POD_IP)]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: TROUPE_SUPERVISOR, value: "troupe-supervisor:7447"}
            - {name: TROUPE_HOME, value: /run/troupe/home}
            - {name: HOME, value: /tmp}
            - {name: TMPDIR, value: /tmp}
          # Ready while it is joined. A liveness probe could only kill workers that hold a state.
          readinessProbe:
            exec:
              command:
                - sh
                - -c
                - troupe status --json | grep -qF "\"address\":\"$POD_IP\",\"silent\":false"
            periodSeconds: 10
            timeoutSeconds: 15
          volumeMounts:
            - {name: home, mountPath: /run/troupe}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
          resources:
            # The agent offers what these allow. For GPUs, add nvidia.com/gpu.
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: key, secret: {secretName: troupe-key, defaultMode: 288}} # 0440
        - {name: home, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {}}
        # NCCL and PyTorch's DataLoader need more than a container's 64 MB.
        - {name: shm, emptyDir: {medium: Memory}}
---
# `kubectl drain` and autoscalers take one agent at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: troupe-agent
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: troupe, app.kubernetes.io/component: agent}
