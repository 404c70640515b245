{{- if .Values.serviceMonitor.enabled -}}
{{- $secret := default (include "waybill.name" .) .Values.serviceMonitor.existingSecret -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "waybill.name" . }}
  labels:
    {{- include "waybill.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alerting rules expect the job "waybill".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "waybill.selector" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # Waybill's label "namespace" would otherwise give way to Kubernetes' own.
      honorLabels: true
      basicAuth:
        username: {name: {{ quote $secret }}, key: metrics-user}
        password: {name: {{ quote $secret }}, key: metrics-secret}
      {{- if .Values.tls.existingSecret }}
      scheme: https
      tlsConfig: {{- toYaml .Values.serviceMonitor.tlsConfig | nindent 8 }}
      {{- end }}
{{- end }}
