{{- if .Values.alerts.enabled }}
{{- $own := printf "namespace=%q, job=%q" .Release.Namespace (include "ifnewer.name" .) }}
{{- $text := .Files.Get "alerts.yaml" | replace "$OWN" $own | replace "$LAG_SECONDS" (toString .Values.alerts.lagSeconds) }}
{{- $rules := fromYamlArray $text }}
{{- $names := list }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ifnewer.metadata" (dict "root" . "labels" .Values.alerts.labels) | nindent 2 }}
spec:
  groups:
    - name: ifnewer
      rules:
        {{- range $rule := $rules }}
        {{- $names = append $names $rule.alert }}
        {{- $_ := merge $rule.labels (dict "namespace" $.Release.Namespace "job" (include "ifnewer.name" $)) }}
        {{- with $.Values.alerts.runbookUrl }}
        {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
        {{- end }}
        {{- if not (has $rule.alert $.Values.alerts.disabled) }}
        {{- toYaml (list $rule) | nindent 8 }}
        {{- end }}
        {{- end }}
{{- range .Values.alerts.disabled }}
{{- if not (has . $names) }}
{{- fail (printf "alerts.disabled: there is no alert %s; there are %s" . (join ", " $names)) }}
{{- end }}
{{- end }}
{{- end }}
