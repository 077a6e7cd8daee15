apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ifnewer.metadata" (dict "root" .) | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "ifnewer.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "ifnewer.podMetadata" (dict "root" . "component" "consumer") | nindent 6 }}
    spec:
      {{- include "ifnewer.pod" . | nindent 6 }}
      containers:
        - args: [run]
          {{- include "ifnewer.container" . | nindent 10 }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
