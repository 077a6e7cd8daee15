apiVersion: v1
kind: Service
metadata:
  {{- include "ifnewer.metadata" (dict "root" .) | nindent 2 }}
spec:
  # The metrics of a pod that is not ready say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "ifnewer.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.port }}
      targetPort: http
