{{/* What the consumers and the replay Job have in common. Takes the root and the component. */}}
{{- define "ifnewer.podMetadata" -}}
labels:
  {{- include "ifnewer.instance" .root | nindent 2 }}
  app.kubernetes.io/component: {{ .component }}
  {{- with .root.Values.podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
annotations:
  checksum/config: {{ include "ifnewer.files" .root | sha256sum | quote }}
  {{- with .root.Values.podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "ifnewer.pod" -}}
automountServiceAccountToken: false
# A Service's variables would begin with IFNEWER_, as settings do.
enableServiceLinks: false
terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $name := list "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
{{- with get $.Values $name }}
{{ toYaml (dict $name .) }}
{{- end }}
{{- end }}
volumes:
  - name: config
    configMap:
      name: {{ include "ifnewer.name" . | quote }}
  - name: tmp
    {{- /* Helm merges the default into whatever else is given. */}}
    {{- toYaml (omit .Values.tmp "emptyDir" | default .Values.tmp) | nindent 4 }}
  {{- range $name, $secret := .Values.secretMounts }}
  - name: secret-{{ $name }}
    secret:
      secretName: {{ $secret | quote }}
      defaultMode: 288 # 0440
  {{- end }}
{{- end }}

{{- define "ifnewer.container" -}}
name: ifnewer
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
env:
  - name: IFNEWER_CONFIG
    value: /etc/ifnewer/config/ifnewer.yaml
  - name: TMPDIR
    value: /tmp
  {{- range $name, $value := .Values.env }}
  - name: {{ $name | quote }}
    value: {{ $value | quote }}
  {{- end }}
  {{- range $name, $source := .Values.secretEnv }}
  - name: {{ $name | quote }}
    valueFrom:
      secretKeyRef:
        name: {{ $source.secret | quote }}
        key: {{ $source.key | quote }}
  {{- end }}
volumeMounts:
  - name: config
    mountPath: /etc/ifnewer/config
    readOnly: true
  - name: tmp
    mountPath: /tmp
  {{- range $name, $_ := .Values.secretMounts }}
  - name: secret-{{ $name }}
    mountPath: /etc/ifnewer/secrets/{{ $name }}
    readOnly: true
  {{- end }}
{{- end }}
