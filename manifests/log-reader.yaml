# Lets `why` read a job's error and its progress from its logs. Logs can hold secrets, so this is apart from the other roles.
# Change the user (alice) and her namespace (research).
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gputop-logs
  namespace: research
rules:
  - apiGroups: [""]
    resources: [pods/log, pods]  # `kubectl logs`, which the live screen runs, gets the pod first.
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gputop-logs
  namespace: research
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gputop-logs}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: alice}
