apiVersion: v1
kind: Service
metadata:
  name: replayring
spec:
  clusterIP: None  # The name resolves to every pod, and each pod has a name of its own.
  publishNotReadyAddresses: true  # A shard that is still restoring must be counted by a client that connects now.
  ports:
    - {name: grpc, port: 7373, targetPort: grpc}
    - {name: metrics, port: 7374, targetPort: metrics}
  selector:
    app.kubernetes.io/name: replayring
