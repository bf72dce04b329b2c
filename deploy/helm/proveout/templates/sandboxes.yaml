{{- $namespace := include "proveout.sandboxNamespace" . }}
{{- if .Values.sandboxes.createNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "proveout.labels" . | nindent 4 }}
    # Not even the broker can make a Pod that is privileged or mounts its node's files.
    pod-security.kubernetes.io/enforce: baseline
{{- end }}
{{- with .Values.sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $.Release.Name }}-sandboxes
  namespace: {{ $namespace }}
  labels: {{- include "proveout.labels" $ | nindent 4 }}
spec:
  hard: {{ toJson . }}
{{- end }}
