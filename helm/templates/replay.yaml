{{- define "ifnewer.replayPod" -}}
metadata:
  {{- include "ifnewer.podMetadata" (dict "root" . "component" "replay") | nindent 2 }}
spec:
  restartPolicy: Never
  {{- include "ifnewer.pod" . | nindent 2 }}
  containers:
    - args:
        - replay
        - {{ .Values.replay.projection | quote }}
        - {{ printf "--from=%s" .Values.replay.from | quote }}
        {{- with .Values.replay.rate }}
        - --rate={{ int64 . }}
        {{- end }}
        {{- if .Values.replay.dryRun }}
        - --dry-run
        {{- end }}
      {{- include "ifnewer.container" . | nindent 6 }}
{{- end }}

{{- with .Values.replay.projection }}
{{- if not (or (hasKey $.Values.config.projections .) (hasKey $.Values.config.projections (regexReplaceAll "\\.[^.]*$" . ""))) }}
{{- fail (printf "replay.projection: config.projections has no %s" .) }}
{{- end }}
{{- /* A Job's pod cannot be changed, so another pod gets another name. */}}
{{- $pod := include "ifnewer.replayPod" $ }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "ifnewer.metadata" (dict "root" $ "suffix" (printf "-replay-%s" (sha256sum $pod | trunc 8))) | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    {{- $pod | nindent 4 }}
{{- end }}
