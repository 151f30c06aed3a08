# All that accelci needs of a cluster: kubectl apply -f role.yaml
apiVersion: v1
kind: Namespace
metadata: {name: accelci}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: accelci, namespace: accelci}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: accelci, namespace: accelci}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
  # The agent's stream. A WebSocket counts as `get`, and newer API servers ask for `create` as well.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # Why a pod does not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # The Job that owns a run's pods, and expires unless accelci renews it. Each named lock is a Job too.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}
  # Only for tests on several hosts: finding their Job's pods, its headless Service, and under Volcano its PodGroup.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [services], verbs: [create]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: accelci, namespace: accelci}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: accelci}
subjects: [{kind: ServiceAccount, name: accelci, namespace: accelci}]
---
# The nodes' card counts. Leave out these last two if every runner sets `width`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: accelci-nodes}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: accelci-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: accelci-nodes}
subjects: [{kind: ServiceAccount, name: accelci, namespace: accelci}]
