apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ifnewer.metadata" (dict "root" .) | nindent 2 }}
data:
  {{- include "ifnewer.files" . | nindent 2 }}
