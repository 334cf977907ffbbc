apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: replayring
spec:
  serviceName: replayring
  replicas: 2
  podManagementPolicy: Parallel  # No shard waits for another to restore.
  selector:
    matchLabels:
      app.kubernetes.io/name: replayring
  template:
    metadata:
      labels:
        app.kubernetes.io/name: replayring
    spec:
      terminationGracePeriodSeconds: 300  # The server saves as it stops.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: replayring
      containers:
        - name: server
          image: replayring  # The last stage of deploy/Dockerfile.
          args: [serve, --config, /etc/replayring/replay.yaml]
          env:
            - name: REPLAYRING_ACTOR_TOKEN
              valueFrom: {secretKeyRef: {name: replayring-tokens, key: actor}}
            - name: REPLAYRING_LEARNER_TOKEN
              valueFrom: {secretKeyRef: {name: replayring-tokens, key: learner}}
            - name: REPLAYRING_MONITOR_TOKEN
              valueFrom: {secretKeyRef: {name: replayring-tokens, key: monitor}}
            - name: REPLAYRING_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: replayring-tokens, key: admin}}
            - name: REPLAYRING_TOKEN  # For `kubectl exec replayring-0 -- replayring info`.
              valueFrom: {secretKeyRef: {name: replayring-tokens, key: admin}}
          ports:
            - {name: grpc, containerPort: 7373}
            - {name: metrics, containerPort: 7374}
          startupProbe:  # The server listens only once it has restored. This allows half an hour for that.
            grpc: {port: 7373}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            grpc: {port: 7373}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:  # Patient, because killing a server that is only busy can lose steps.
            grpc: {port: 7373}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}  # The tables may take 80% of it.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/replayring, readOnly: true}
            - {name: checkpoints, mountPath: /var/lib/replayring}
      volumes:
        - name: config
          configMap: {name: replayring-config}
  volumeClaimTemplates:
    - metadata:
        name: checkpoints
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 16Gi}  # Three checkpoints of full memory, and the one that is being written.
