{{- $network := .Values.sandboxes.network }}
# The broker reaches a sandbox through the API server, so nothing has to be let in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-cut-off
  namespace: {{ include "proveout.sandboxNamespace" . }}
  labels: {{- include "proveout.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: proveout-sandbox}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-internet
  namespace: {{ include "proveout.sandboxNamespace" . }}
  labels: {{- include "proveout.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {proveout/network: open}
  policyTypes: [Egress]
  egress:
    - to: {{ toJson $network.dns }}
      ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson $network.blocked }}}
    {{- range $network.egress }}
    - {{ toJson . }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-services
  labels: {{- include "proveout.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "proveout.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "proveout.labels" . | nindent 14 }}
        {{- range .Values.clients }}
        - {{ toJson . }}
        {{- end }}
    # Probes and metrics.
    - ports: [{protocol: TCP, port: 9090}]
