apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A run that is out of time, or loses its head node, starts again at most three times.
      backoffLimit: 3
      activeDeadlineSeconds: 79200
      podFailurePolicy:
        rules:
          - action: FailJob # bad input and failed models would fail again
            onExitCodes: { operator: In, values: [2, 3] }
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: launcher
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: launcher
              image: alpine/kubectl:1.34.1 # any image with sh and kubectl
              command: [sh, /launcher/launch.sh, /launcher/rayjob.yaml]
              resources:
                limits: { cpu: 200m, memory: 256Mi }
              volumeMounts:
                - { name: launcher, mountPath: /launcher, readOnly: true }
          volumes:
            - { name: launcher, configMap: { name: launcher } }
