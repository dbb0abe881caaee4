apiVersion: v1
kind: Namespace
metadata:
  name: pathwarden
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: pathwarden, namespace: pathwarden}
data:
  pathwarden.toml: |
    # On the node's own addresses, with no authentication.
    metrics.listen = ":19741"

    # Nothing changes on a node until there is a template or a path.
    #[template.prompt]
    #cpu.reserve = "2ms/10ms"
    #namespaces = ["shop"]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: pathwarden, namespace: pathwarden}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: pathwarden}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: pathwarden}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pathwarden}
subjects:
  - {kind: ServiceAccount, name: pathwarden, namespace: pathwarden}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: pathwarden, namespace: pathwarden}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: pathwarden}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pathwarden}
    spec:
      serviceAccountName: pathwarden
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      tolerations:
        - operator: Exists
      hostNetwork: true
      hostPID: true
      hostIPC: true
      containers:
        - name: agent
          # The name under which you pushed what `make image` built.
          image: pathwarden:latest
          imagePullPolicy: IfNotPresent
          securityContext: {privileged: true}
          env:
            - name: PATHWARDEN_KUBERNETES_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 19741}
          readinessProbe:
            exec:
              command: [pathctl, status]
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: {cpu: 10m, memory: 128Mi}
          volumeMounts:
            - {name: settings, mountPath: /etc/pathwarden, readOnly: true}
            - {name: bpf, mountPath: /sys/fs/bpf}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: runtime, mountPath: /run/pathwarden}
            - {name: state, mountPath: /var/lib/pathwarden}
            - {name: systemd, mountPath: /run/systemd}
            - {name: boot, mountPath: /boot, readOnly: true}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: pathwarden}}
        - {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: runtime, hostPath: {path: /run/pathwarden, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/pathwarden, type: DirectoryOrCreate}}
        - {name: systemd, hostPath: {path: /run/systemd, type: Directory}}
        - {name: boot, hostPath: {path: /boot, type: Directory}}
        - {name: pod-names, hostPath: {path: /var/log/pods, type: DirectoryOrCreate}}
