# kubectl apply -k infra/kubernetes. See docs/operate/clusters.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rolebias
resources: [access.yaml, cronjob.yaml]
configMapGenerator:
  - name: sweep
    files: [nightly.yaml] # with any items or templates that it names
    options: { disableNameSuffixHash: true } # rayjob.yaml names it
  - name: launcher
    files: [launch.sh, rayjob.yaml]
