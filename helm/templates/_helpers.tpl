{{/* Short enough for the replay Job's suffix. */}}
{{- define "ifnewer.name" -}}
{{- $name := ternary .Release.Name (printf "%s-ifnewer" .Release.Name) (contains "ifnewer" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 47 | trimSuffix "-" -}}
{{- end }}

{{- define "ifnewer.instance" -}}
app.kubernetes.io/name: ifnewer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* It must not match the replay Job's pod. */}}
{{- define "ifnewer.selector" -}}
{{ include "ifnewer.instance" . }}
app.kubernetes.io/component: consumer
{{- end }}

{{/* Takes the root, and optionally more labels and a suffix for the name. */}}
{{- define "ifnewer.metadata" -}}
name: {{ print (include "ifnewer.name" .root) (.suffix | default "") | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "ifnewer.instance" .root | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The ConfigMap's data. */}}
{{- define "ifnewer.files" -}}
{{- include "ifnewer.refuseSecrets" (dict "path" "config" "table" (omit .Values.config "projections")) -}}
{{- if not (or .Values.config.redis.url (hasKey .Values.secretEnv "IFNEWER_REDIS__URL") .Values.config.redis.sentinel) -}}
{{- fail "set config.redis.url, or secretEnv.IFNEWER_REDIS__URL" -}}
{{- end -}}
{{- $listen := dict "http" (dict "listen" (printf "0.0.0.0:%d" (int .Values.port))) -}}
{{- $config := mustMergeOverwrite $listen (deepCopy .Values.config) -}}
{{- toYaml (merge (dict "ifnewer.yaml" (toYaml $config)) .Values.files) -}}
{{- end }}

{{- define "ifnewer.refuseSecrets" -}}
{{- range $name, $value := .table -}}
{{- $path := printf "%s.%s" $.path $name -}}
{{- if kindIs "map" $value -}}
{{- include "ifnewer.refuseSecrets" (dict "path" $path "table" $value) -}}
{{- else if or (regexMatch "(password|token|secret|key\\.pem|passphrase)$" $name) (regexMatch "://[^/]*:[^/]*@" (toString $value)) -}}
{{- fail (printf "%s holds a secret, which a ConfigMap would show; use secretEnv or secretMounts" $path) -}}
{{- end -}}
{{- end -}}
{{- end }}
