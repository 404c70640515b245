apiVersion: v2
name: waybill
description: The Waybill message broker, as one node with a volume or as several nodes on PostgreSQL.
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
