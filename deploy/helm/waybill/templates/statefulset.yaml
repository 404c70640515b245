{{- $name := include "waybill.name" . }}
{{- $onPostgres := include "waybill.onPostgres" . }}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty .Values.tls.existingSecret)) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "waybill.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ $name }}-nodes
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "waybill.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "waybill.labels" . | nindent 8 }}
      annotations:
        checksum/secrets: {{ include (print .Template.BasePath "/secrets.yaml") . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # A Service named waybill-http would otherwise set variables that start as Waybill's own do.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      {{- range $key := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if $onPostgres }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "waybill.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: waybill
          image: {{ printf "%s:%s" .Values.image.repository (toString .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: ["serve", "--config", "/etc/waybill/$(POD_NAME).yaml"]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: WAYBILL_ADVERTISE
              value: $(POD_NAME).{{ $name }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
            {{- include "waybill.secretVariable" (list "WAYBILL_ADMIN_SECRET" (default $name .Values.admin.existingSecret) "admin-secret") | nindent 12 }}
            {{- if $onPostgres }}
            {{- include "waybill.secretVariable" (list "WAYBILL_STORE" (default $name .Values.postgres.existingSecret) "postgres-url") | nindent 12 }}
            - name: WAYBILL_NODE_NAME
              value: $(POD_NAME)
            {{- else }}
            # The root of a volume may hold lost+found, and a salvaged copy needs a place beside the data.
            - name: WAYBILL_DATA
              value: {{ printf "/data/%s" (default "waybill" .Values.persistence.directory) | quote }}
            {{- end }}
            {{- with .Values.encryption.existingSecret }}
            {{- include "waybill.secretVariable" (list "WAYBILL_ENCRYPTION_KEY" . "encryption-key") | nindent 12 }}
            {{- end }}
            {{- if .Values.serviceMonitor.enabled }}
            {{- include "waybill.secretVariable" (list "METRICS_SECRET" (default $name .Values.serviceMonitor.existingSecret) "metrics-secret") | nindent 12 }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- range $door, $port := include "waybill.doors" . | fromYaml }}
            - name: {{ $door }}
              containerPort: {{ int $port }}
            {{- end }}
            {{- if $onPostgres }}
            - name: cluster
              containerPort: {{ int .Values.ports.cluster }}
            {{- end }}
          # An upgrade of the store's format may take minutes.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          # It does not depend on the store, since a restart would not bring PostgreSQL back.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 3
            timeoutSeconds: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/waybill, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not $onPostgres }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/waybill-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: settings
          secret:
            secretName: {{ $name }}-settings
        - name: tmp
          emptyDir: {}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
  {{- if not $onPostgres }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}
