{{- define "proveout.image" -}}
{{ required "Set `image` to the image that you built from deploy/Dockerfile." .Values.image }}
{{- end }}

{{- define "proveout.sandboxNamespace" -}}
{{- $name := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- if eq $name .Release.Namespace }}
{{- fail "Give sandboxes.namespace another name than the release's: the broker could read every Secret there." }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "proveout.labels" -}}
app.kubernetes.io/name: proveout
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "proveout.tokens" -}}
{{ .Values.tokens.secret | default (printf "%s-tokens" .Release.Name) }}
{{- end }}

{{- define "proveout.tls" -}}
{{ .Values.tls.secret | default (printf "%s-tls" .Release.Name) }}
{{- end }}

{{/* A mapping as a container's variables, without the empty ones. */}}
{{- define "proveout.env" -}}
{{- range $name, $value := . }}
{{- if ne (toString $value) "" }}
- name: {{ $name | quote }}
  value: {{ include "proveout.word" $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Helm would print a large number with an exponent. */}}
{{- define "proveout.word" -}}
{{ ternary . (toJson .) (kindIs "string" .) | quote }}
{{- end }}

{{/* Takes the root and a service's name. */}}
{{- define "proveout.token" -}}
- name: PROVEOUT_{{ upper (last .) }}_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "proveout.tokens" (first .) | quote }}, key: {{ last . }}}
{{- end }}

{{- define "proveout.secrets" -}}
{{- range compact . }}
- secretRef: {name: {{ quote . }}}
{{- end }}
{{- end }}

{{/* What a run and the runner share: the store, the broker and the judge. */}}
{{- define "proveout.runnerEnv" -}}
{{- $scheme := ternary "grpcs://" "" .Values.tls.enabled }}
{{- $store := .Values.store }}
{{- if regexMatch "^[^@]*//[^@/]*:[^@]*@|[?&]password=" $store.url }}
{{- fail "Take the password out of store.url, and put it in store.secret as PGPASSWORD." }}
{{- end }}
{{- include "proveout.env" (dict
  "PROVEOUT_RESULTS" (required "Set store.url to postgresql://user@host/database." $store.url)
  "PROVEOUT_BLOBS" $store.blobs
  "AWS_ENDPOINT_URL" $store.s3.endpoint
  "AWS_REGION" $store.s3.region
  "PROVEOUT_SANDBOX_ADDRESS" (printf "%s%s-sandbox:7702" $scheme .Release.Name)
  "PROVEOUT_JUDGE_ADDRESS" (printf "%s%s-judge:7703" $scheme .Release.Name)
  "PROVEOUT_TLS_CA" (ternary "/tls/ca.crt" "" .Values.tls.enabled)
  "PROVEOUT_SERVICE_WAIT_SECONDS" "300") }}
{{ include "proveout.token" (list . "sandbox") }}
{{ include "proveout.token" (list . "judge") }}
{{- end }}

{{- define "proveout.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- range $name, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $name }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
