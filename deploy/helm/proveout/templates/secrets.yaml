{{- /* An upgrade keeps what is there, since Pods that go on running hold it. */}}
{{- if not .Values.tokens.secret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "proveout.tokens" .)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "proveout.tokens" . }}
  labels: {{- include "proveout.labels" . | nindent 4 }}
data:
  {{- range list "runner" "sandbox" "judge" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) }}
  {{- end }}
{{- end }}

{{- if and .Values.tls.enabled (not .Values.tls.secret) }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "proveout.tls" .)).data }}
{{- if not $data }}
{{- /* localhost is for kubectl port-forward. */}}
{{- $names := list "localhost" }}
{{- range list "runner" "sandbox" "judge" }}
{{- $name := printf "%s-%s" $.Release.Name . }}
{{- $names = concat $names (list $name (printf "%s.%s" $name $.Release.Namespace) (printf "%s.%s.svc" $name $.Release.Namespace)) }}
{{- end }}
{{- $authority := genCA (printf "%s-ca" .Release.Name) 3650 }}
{{- $own := genSignedCert .Release.Name nil $names 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "proveout.tls" . }}
  labels: {{- include "proveout.labels" . | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
