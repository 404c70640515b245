{{/* A StatefulSet's name must leave room for the hash in its pods' labels. */}}
{{- define "waybill.name" -}}
{{- ternary .Release.Name (printf "%s-waybill" .Release.Name) (contains "waybill" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "waybill.selector" -}}
app.kubernetes.io/name: waybill
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "waybill.labels" -}}
{{ include "waybill.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{- define "waybill.onPostgres" -}}
{{- if or .Values.postgres.existingSecret .Values.postgres.url }}true{{ end -}}
{{- end -}}

{{/* The open doors and their ports. */}}
{{- define "waybill.doors" -}}
{{- range $door := list "http" "amqp" "kafka" "sqs" }}
{{- with int (get $.Values.ports $door) }}
{{ $door }}: {{ . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The settings file of one pod. It takes the chart's root and the pod's ordinal. */}}
{{- define "waybill.settings" -}}
{{- $values := .root.Values }}
{{- $listen := dict }}
{{- range $door := list "http" "amqp" "kafka" "sqs" }}
{{- $port := int (get $values.ports $door) }}
{{- $_ := set $listen $door (ternary (printf "0.0.0.0:%d" $port) "off" (gt $port 0)) }}
{{- end }}
{{- $own := dict "listen" $listen }}
{{- if include "waybill.onPostgres" .root }}
{{- $_ := set $own "cluster" (dict "listen" (printf "0.0.0.0:%d" (int $values.ports.cluster))) }}
{{- end }}
{{- if $values.kafka.advertise }}
{{- $_ := set $own "kafka" (dict "advertise" (index $values.kafka.advertise .ordinal)) }}
{{- end }}
{{- if $values.tls.existingSecret }}
{{- $_ := set $own "tls" (dict "cert" "/etc/waybill-tls/tls.crt" "key" "/etc/waybill-tls/tls.key") }}
{{- end }}
{{- if $values.serviceMonitor.enabled }}
{{- $namespace := toString $values.serviceMonitor.waybillNamespace }}
{{- $metrics := dict "name" "metrics" "secret_env" "METRICS_SECRET" "namespace" $namespace "roles" (list (ternary "admin" "view" (eq $namespace "*"))) }}
{{- $_ := set $own "users" (append (default (list) $values.settings.users) $metrics) }}
{{- end }}
{{- mergeOverwrite (deepCopy $values.settings) $own | toYaml }}
{{- end -}}

{{/* A variable from a Secret. It takes the variable's name, the Secret's and the key. */}}
{{- define "waybill.secretVariable" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef:
      name: {{ index . 1 | quote }}
      key: {{ index . 2 }}
{{- end -}}

{{- define "waybill.validate" -}}
{{- if not (or .Values.admin.existingSecret .Values.admin.secret) }}
{{- fail "set admin.existingSecret or admin.secret: a server on the network needs a user" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not (include "waybill.onPostgres" .)) }}
{{- fail "more than one replica needs postgres.existingSecret or postgres.url: nodes with volumes would not share their data" }}
{{- end }}
{{- if and .Values.kafka.advertise (lt (len .Values.kafka.advertise) (int .Values.replicas)) }}
{{- fail "kafka.advertise needs one address for each replica" }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled (not (or .Values.serviceMonitor.existingSecret .Values.serviceMonitor.secret)) }}
{{- fail "set serviceMonitor.existingSecret or serviceMonitor.secret: Prometheus must log in" }}
{{- end }}
{{- if not (int .Values.ports.http) }}
{{- fail "ports.http cannot be closed: the probes use it" }}
{{- end }}
{{- range $key := list "data" "store" "listen" "advertise" }}
{{- if hasKey $.Values.settings $key }}
{{- fail (printf "leave out settings.%s: the chart sets it" $key) }}
{{- end }}
{{- end }}
{{- end -}}
