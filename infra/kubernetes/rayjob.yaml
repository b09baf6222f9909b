# One sweep on a Ray cluster of its own, which adds GPU workers on demand. Needs KubeRay 1.6 or later.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: nightly
spec:
  entrypoint: rolebias run /sweep/nightly.yaml
  activeDeadlineSeconds: 18000
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay makes a new one for each cluster
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # its cores are for the driver
        num-gpus: "0"
      template:
        spec:
          securityContext: &unprivileged
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: ray-head
              image: &image rolebias # where you have pushed it
              envFrom:
                - secretRef: { name: driver, optional: true } # the bucket's keys and the webhook
                - secretRef: { name: hub, optional: true } # HF_TOKEN
              env:
                - { name: POLARS_MAX_THREADS, value: "4" }
              resources:
                limits: { cpu: 4, memory: 16Gi }
              volumeMounts:
                - { name: sweep, mountPath: /sweep, readOnly: true }
                - { name: state, mountPath: /tmp }
          volumes:
            - { name: sweep, configMap: { name: sweep } }
            - { name: state, emptyDir: {} }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        labels:
          gpu_memory: "80" # GiB per GPU
        template:
          spec:
            securityContext: *unprivileged
            automountServiceAccountToken: false
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: ray-worker
                image: *image
                envFrom:
                  - secretRef: { name: hub, optional: true }
                resources: # KubeRay gives Ray exactly these
                  limits: { cpu: 16, memory: 256Gi, nvidia.com/gpu: 4 }
                volumeMounts:
                  - { name: state, mountPath: /tmp }
                  - { name: weights, mountPath: /home/rolebias/.cache }
            volumes:
              - { name: state, emptyDir: {} }
              - { name: weights, emptyDir: {} } # a persistent volume saves downloading them again
