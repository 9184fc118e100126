# The supervisor, with its state and the jobs' outputs on a volume that outlives its pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: troupe-supervisor
spec:
  replicas: 1 # never more
  serviceName: troupe-supervisor
  selector:
    matchLabels: {app.kubernetes.io/name: troupe, app.kubernetes.io/component: supervisor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: troupe, app.kubernetes.io/component: supervisor}
    spec:
      # Time for a checkpoint of every job.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Makes the pause container pid 1, which reaps orphaned processes.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise every mount would open the private files of the state to the group.
        fsGroupChangePolicy: OnRootMismatch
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
        - name: supervisor
          image: troupe
          command: [troupe, supervisor, --listen, "0.0.0.0:7447", --state, /troupe/state]
          env:
            # For the probes and `kubectl exec`.
            - {name: TROUPE_SUPERVISOR, value: "127.0.0.1:7447"}
            - {name: TROUPE_HOME, value: /run/troupe/home}
            # A Python job's workers get this from `run`, so agents must be able to write there.
            - {name: HOME, value: /tmp}
            - {name: TMPDIR, value: /tmp}
          ports:
            - {name: troupe, containerPort: 7447}
          startupProbe:
            exec: {command: [troupe, status]}
            periodSeconds: 2
            timeoutSeconds: 15
            failureThreshold: 150
          livenessProbe:
            exec: {command: [troupe, status]}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          volumeMounts:
            - {name: data, mountPath: /troupe}
            - {name: home, mountPath: /run/troupe}
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 500m}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: key, secret: {secretName: troupe-key, defaultMode: 288}} # 0440
        - {name: home, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
