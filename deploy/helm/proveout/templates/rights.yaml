{{- range list "runner" "sandbox" "judge" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $.Release.Name }}-{{ . }}
  labels: {{- include "proveout.labels" $ | nindent 4 }}
  {{- if eq . "runner" }}
  annotations: {{ toJson $.Values.store.serviceAccountAnnotations }}
  {{- end }}
# Only the broker calls the cluster.
automountServiceAccountToken: {{ eq . "sandbox" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-sandbox
  namespace: {{ include "proveout.sandboxNamespace" . }}
  labels: {{- include "proveout.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, watch, patch, delete]}
  # A WebSocket needs get, and newer clusters ask for create too.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # To refuse a sandbox that no policy would close.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-sandbox
  namespace: {{ include "proveout.sandboxNamespace" . }}
  labels: {{- include "proveout.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-sandbox}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-sandbox, namespace: {{ .Release.Namespace | quote }}}
