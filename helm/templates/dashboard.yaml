{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ifnewer.metadata" (dict "root" . "suffix" "-dashboard" "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  ifnewer.json: |
    {{- .Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
