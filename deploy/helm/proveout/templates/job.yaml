{{- $run := .Values.run }}
{{- if $run.id }}
{{- $id := include "proveout.word" $run.id | trimAll "\"" }}
{{- $labels := printf "%s\napp.kubernetes.io/component: run" (include "proveout.labels" .) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-{{ $id }}
  labels: {{- $labels | nindent 4 }}
spec:
  # Every Pod runs the same command. Leases in the store divide the evals among them.
  completionMode: Indexed
  completions: {{ $run.count }}
  parallelism: {{ $run.count }}
  # A run that is killed starts again, and goes on from what is stored.
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # These are its answer. Another try would pay for the errored attempts again.
      - action: FailIndex
        onExitCodes: {containerName: run, operator: In, values: [1, 2]}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      {{- include "proveout.pod" . | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-runner
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      containers:
        - name: run
          image: {{ required "Set run.image to an image that has your project in /project." $run.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - run
            {{- range $run.args }}
            - {{ include "proveout.word" . }}
            {{- end }}
          env:
            {{- include "proveout.runnerEnv" . | indent 12 }}
            {{- include "proveout.env" (mergeOverwrite (dict "PROVEOUT_GROUP" $id) $run.env) | indent 12 }}
          {{- with include "proveout.secrets" (prepend $run.secrets .Values.store.secret) }}
          envFrom: {{- . | indent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $run.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          {{- if .Values.tls.enabled }}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ include "proveout.tls" . | quote }}
            items: [{key: ca.crt, path: ca.crt}]
          {{- end }}
{{- end }}
