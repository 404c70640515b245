{{- $name := include "waybill.name" . }}
{{- $doors := include "waybill.doors" . | fromYaml -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "waybill.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "waybill.selector" . | nindent 4 }}
  ports:
    {{- range $door, $port := $doors }}
    - {name: {{ $door }}, port: {{ int $port }}, targetPort: {{ $door }}}
    {{- end }}
---
# It gives each pod a name, which other nodes need before the pod is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-nodes
  labels:
    {{- include "waybill.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "waybill.selector" . | nindent 4 }}
  ports:
    {{- range $door, $port := $doors }}
    - {name: {{ $door }}, port: {{ int $port }}, targetPort: {{ $door }}}
    {{- end }}
{{- if and .Values.kafka.podServiceType $doors.kafka }}
{{- range $ordinal := until (int .Values.replicas) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ $ordinal }}-kafka
  labels: {{- include "waybill.labels" $ | nindent 4 }}
spec:
  type: {{ $.Values.kafka.podServiceType }}
  selector:
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ $ordinal }}
  ports:
    - {name: kafka, port: {{ int $doors.kafka }}, targetPort: kafka}
{{- end }}
{{- end }}
