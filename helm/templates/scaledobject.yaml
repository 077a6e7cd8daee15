{{- if .Values.keda.enabled }}
{{- $kafka := .Values.config.kafka }}
{{- if gt (int .Values.keda.minReplicas) (int .Values.keda.maxReplicas) }}
{{- fail "keda.minReplicas is above keda.maxReplicas" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "ifnewer.metadata" (dict "root" .) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "ifnewer.name" . | quote }}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  triggers:
    {{- range $name, $_ := .Values.config.projections }}
    {{- /* Without a topic KEDA takes all that the group has, so patterns work. More pods do not help a stopped partition, whose lag persists. */}}
    {{- $metadata := dict
      "bootstrapServers" (join "," $kafka.brokers)
      "consumerGroup" (printf "%s.%s" $kafka.group $name)
      "lagThreshold" (toString (int64 $.Values.keda.lagThreshold))
      "offsetResetPolicy" "earliest"
      "excludePersistentLag" "true" }}
    - type: kafka
      metadata:
        {{- toYaml (mergeOverwrite $metadata $.Values.keda.metadata) | nindent 8 }}
      {{- with $.Values.keda.authenticationRef }}
      authenticationRef:
        name: {{ . | quote }}
      {{- end }}
    {{- end }}
{{- end }}
