# skaffold run [-p production | -p paper] [--default-repo REGISTRY]
# First make the namespace, the Secrets and site.yaml, as docs/deploying.md shows.
apiVersion: skaffold/v4beta11
kind: Config
metadata:
  name: massloop
build:
  tagPolicy: {inputDigest: {}}
  local: {useBuildkit: true}
  artifacts:
    - image: massloop
      docker: {dockerfile: deploy/Dockerfile, target: light}
    - image: massloop-train
      docker: {dockerfile: deploy/Dockerfile, target: train}
deploy:
  statusCheckDeadlineSeconds: 3600
  # On a first install the services restart until the controller has made the topic.
  tolerateFailuresUntilDeadline: true
  helm:
    releases:
      - name: massloop
        namespace: massloop
        chartPath: charts/massloop
        valuesFiles: [deploy/helm/dev.yaml]
        setFiles:
          trust.principal: .massloop/keys/principal.pub
        setValueTemplates:
          images.light: "{{.IMAGE_FULLY_QUALIFIED_massloop}}"
          images.train: "{{.IMAGE_FULLY_QUALIFIED_massloop_train}}"
portForward:
  - {resourceType: service, resourceName: massloop-controller, namespace: massloop, port: 7410, localPort: 7410}
  - {resourceType: service, resourceName: massloop-console, namespace: massloop, port: 7420, localPort: 7420}
profiles:
  - name: production
    patches:
      - &build-vllm
        op: add
        path: /build/artifacts/-
        value:
          image: massloop-vllm
          docker: {dockerfile: deploy/Dockerfile, target: vllm}
      - &deploy-vllm
        op: add
        path: /deploy/helm/releases/0/setValueTemplates/images.vllm
        value: "{{.IMAGE_FULLY_QUALIFIED_massloop_vllm}}"
      - op: replace
        path: /deploy/helm/releases/0/valuesFiles
        value: [deploy/helm/production.yaml, site.yaml]
  - name: paper
    patches:
      - *build-vllm
      - *deploy-vllm
      - op: replace
        path: /deploy/helm/releases/0/valuesFiles
        value: [deploy/helm/production.yaml, deploy/helm/paper.yaml, site.yaml]
