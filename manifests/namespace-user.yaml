# Every job view of one namespace. Change the user (alice), her namespace (research) and that of Prometheus (monitoring).
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gputop
  namespace: research
rules:
  - apiGroups: [""]
    resources: [pods, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  # Kinds that your cluster lacks may stay. Add any other kind that owns GPU pods.
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs, notebooks]
    verbs: [list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs, trainingruntimes]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [list, watch]
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [list, watch]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [list, watch]
  - apiGroups: [kai.alibabacloud.com]
    resources: [trainingjobs]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # For `why`, `fit`, owners and the causes in NOTE.
  - apiGroups: [""]
    resources: [events, resourcequotas, limitranges]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [list]
  - apiGroups: [visibility.kueue.x-k8s.io]
    resources: [localqueues/pendingworkloads]
    verbs: [get]
  - apiGroups: [scheduling.volcano.sh, scheduling.run.ai]
    resources: [podgroups]
    verbs: [list]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gputop
  namespace: research
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gputop}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: alice}
---
# Reaches Prometheus through the API server. It lets its holder read every series there, not only one namespace's.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gputop-prometheus
  namespace: monitoring
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [""]
    resources: [services/proxy]
    verbs: [get]
    # NAME:PORT of your Prometheus. `kubectl gputop doctor` prints it.
    resourceNames:
      - kube-prometheus-stack-prometheus:9090
      - prometheus-k8s:9090
      - prometheus-operated:9090
      - prometheus-server:80
      - prometheus-server:9090
      - prometheus:9090
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gputop-prometheus
  namespace: monitoring
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gputop-prometheus}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: alice}
