apiVersion: v1
kind: Namespace
metadata:
  name: rolebias
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: launcher
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: launcher
rules:
  - { apiGroups: [ray.io], resources: [rayjobs], verbs: [create, delete, get, list, watch] }
  - { apiGroups: [batch], resources: [jobs], verbs: [get] }
  - { apiGroups: [""], resources: [pods, pods/log], verbs: [get, list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: launcher
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: launcher }
subjects:
  - { kind: ServiceAccount, name: launcher }
---
# Ray must listen on its pods' addresses. Only this namespace and KubeRay's operator may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: { app.kubernetes.io/component: kuberay-operator }
      ports:
        - port: 8265
