{{- range $service, $port := dict "runner" 7701 "sandbox" 7702 "judge" 7703 }}
{{- $values := get $.Values (eq $service "sandbox" | ternary "broker" $service) }}
{{- $name := printf "%s-%s" $.Release.Name $service }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "proveout.labels" $) $service }}
{{- $tls := $.Values.tls.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  # Clients pick a replica themselves, and stay with the one that holds their sandbox.
  clusterIP: None
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: grpc, port: {{ $port }}}
    - {name: metrics, port: 9090}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  {{- if eq $service "runner" }}
  # A run lives in one process, so its client must find no other.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      {{- include "proveout.pod" $ | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 20 }}
      containers:
        - name: {{ $service }}
          image: {{ include "proveout.image" $ | quote }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          args: [serve, {{ $service }}]
          ports:
            - {name: grpc, containerPort: {{ $port }}}
            - {name: metrics, containerPort: 9090}
          env:
            {{- include "proveout.token" (list $ $service) | nindent 12 }}
            {{- $env := dict
              "PROVEOUT_LISTEN" (printf "0.0.0.0:%d" $port)
              "PROVEOUT_HTTP_LISTEN" "0.0.0.0:9090"
              "PROVEOUT_DRAIN_SECONDS" $values.drainSeconds
              "PROVEOUT_ALLOW_ENDPOINTS" (join "," $.Values.allowEndpoints)
              "PROVEOUT_TLS_CERT" (ternary "/tls/tls.crt" "" $tls)
              "PROVEOUT_TLS_KEY" (ternary "/tls/tls.key" "" $tls) }}
            {{- if eq $service "sandbox" }}
            {{- $env = merge $env (dict
              "PROVEOUT_ALLOW_PROVIDERS" "kubernetes"
              "PROVEOUT_ALLOW_IMAGES" (join "," $.Values.sandboxes.allowImages)
              "PROVEOUT_KUBERNETES_GUEST_IMAGE" $.Values.image
              "PROVEOUT_KUBERNETES_NAMESPACE" (include "proveout.sandboxNamespace" $)
              "PROVEOUT_KUBERNETES_START_SECONDS" $.Values.sandboxes.startSeconds
              "PROVEOUT_KUBERNETES_POD" (toJson $.Values.sandboxes.pod)) }}
            {{- else if eq $service "judge" }}
            {{- $_ := set $env "PROVEOUT_JUDGE_CACHE" "/home/proveout/answers" }}
            {{- else }}
            {{- include "proveout.runnerEnv" $ | indent 12 }}
            {{- end }}
            {{- include "proveout.env" (mergeOverwrite $env $values.env) | indent 12 }}
          {{- $keys := eq $service "runner" | ternary $.Values.store.secret $.Values.modelKeys }}
          {{- with include "proveout.secrets" (prepend $values.secrets $keys) }}
          envFrom: {{- . | indent 12 }}
          {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          # A restart ends every sandbox, so a busy process gets a minute.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /home/proveout, subPath: home}
            - {name: scratch, mountPath: /project, subPath: project}
            {{- if $tls }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        {{- if $tls }}
        - name: tls
          secret: {secretName: {{ include "proveout.tls" $ | quote }}, defaultMode: 0440}
        {{- end }}
{{- end }}
