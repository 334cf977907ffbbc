# A base: one shard for each pod. An overlay gives it an image and tokens; see docs/clusters.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs: {app.kubernetes.io/name: replayring}
    includeSelectors: true

resources:
  - disruption-budget.yaml
  - service.yaml
  - statefulset.yaml

configMapGenerator:
  - name: replayring-config
    files: [replay.yaml]

secretGenerator:
  # A server refuses to start while any of these is empty.
  - name: replayring-tokens
    literals: [actor=, learner=, monitor=, admin=]
    options: {disableNameSuffixHash: true}  # Actors and learners refer to it by name.
