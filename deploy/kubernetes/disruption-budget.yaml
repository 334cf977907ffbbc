# Draining nodes takes one shard away at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: replayring
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: replayring
