# A troupe cluster. docs/kubernetes.md says how to make its image and its key.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - supervisor.yaml
  - agents.yaml
  - network.yaml
images:
  - name: troupe
    newName: registry.example/troupe # yours
    newTag: "1"
