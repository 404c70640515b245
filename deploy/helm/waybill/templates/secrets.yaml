{{- include "waybill.validate" . -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "waybill.name" . }}
  labels: {{- include "waybill.labels" . | nindent 4 }}
data:
  {{- with .Values.admin.secret }}
  admin-secret: {{ toString . | b64enc }}
  {{- end }}
  {{- with .Values.postgres.url }}
  postgres-url: {{ b64enc . }}
  {{- end }}
  {{- with .Values.serviceMonitor.secret }}
  metrics-user: {{ b64enc "metrics" }}
  metrics-secret: {{ toString . | b64enc }}
  {{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "waybill.name" . }}-settings
  labels: {{- include "waybill.labels" . | nindent 4 }}
data:
  {{- range $ordinal := until (int .Values.replicas) }}
  {{ include "waybill.name" $ }}-{{ $ordinal }}.yaml: {{ include "waybill.settings" (dict "root" $ "ordinal" $ordinal) | b64enc }}
  {{- end }}
