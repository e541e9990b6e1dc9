# Checks the GPUs, the nodes and hangs, as the account of cluster-checker.yaml.
# A failed Job is a finding (exit 1) or a blind spot (exit 3).
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gputop-check
  namespace: gputop
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 300
      template:
        spec:
          serviceAccountName: gputop
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: check
              # No image is published. Build manifests/Dockerfile, push it, and name it here.
              image: kubectl-gputop:local
              imagePullPolicy: IfNotPresent
              args: [check, --all-namespaces, --fail-on=warning, --only=gpu-*, --only=node-*, --only=job-hung]
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
