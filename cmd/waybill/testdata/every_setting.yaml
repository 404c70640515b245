# Uses every setting that apply reads. Its variables have the names that export gives them, but for PEER,
# CERTIFICATE and KEY. Nothing is published, and the sources are paused.
namespaces:
  - name: shop
    quota: {publish_bytes_per_second: 5MiB, stored_bytes: 20GiB, connections: 100, topics: 10, subscriptions: 20}
  - name: unlimited

users:
  - name: orders
    namespace: shop
    secret: ${USER_ORDERS_SECRET}
    roles: [view]
    grants:
      - {may: [publish, consume], topics: ["orders.*", "*"], subscriptions: [billing], groups: [reports]}
  - {name: oncall, namespace: "*", roles: [admin], secret: "${USER_ONCALL_SECRET}"}

topics:
  - name: orders
    partitions: 4
    retention: 30d
    retention_bytes: 9007199254740993
    dedup_window: 0s
    alternate: unrouted
  - {name: unrouted, routing: fanout, internal: true, transient: true, retention: 0s}
  - {name: spread, routing: hash, hash_by: "header:tenant", auto_delete: true}
  - {name: by header, routing: headers}
  - {name: prices, compact: true, tombstone_retention: 2h, min_compaction_lag: 1m30s, max_compaction_lag: forever}
  - {name: prices of a week, compact: true, retention: 7d, local_retention: 1h}
  - {name: "null", collect: true, bindings: [{topic: orders}, {topic: "${NOT_A_VARIABLE}: #1"}]}
  - {name: "${NOT_A_VARIABLE}: #1"}
  - {name: waybill.alerts, retention: 90d}

subscriptions:
  - name: billing
    start: 2026-01-31T09:00:00.25+01:00
    bindings:
      - {topic: orders, pattern: "order.#", tag: first, filter: "body.cents > 100 &&\n\tkey != '${KEPT}'"}
      - {topic: orders, exact: true}
      - {topic: spread, pattern: "10"}
      - topic: by header
        match_any: true
        headers:
          - {name: region, value: "0123", type: S}
          - {name: raw, value_base64: /w==}
          - {name: urgent, present: true}
    order_by: type
    fair_by: key
    on_dead_letter: hold_failures
    lease: 2m
    objective: 5m
    retry: {initial: 0s, max: 200ms, max_attempts: 5, max_age: forever}
    max_priority: 0
    ttl: 0s
    limit: {count: 0, bytes: 1000, overflow: reject_new}
    forward: {topic: unrouted, type: "", skip_expired: true}
    brief_dead_letters: true
    record_retention: 2d
    inbox: {retention: 1h, retention_bytes: 4096, dedup_window: 5m}
  - name: jobs
    start: earliest
    order: none
    retry: {initial: 2h}
    forward: {subscription: billing}
    single_active: true
    transient: true
    auto_delete: true
    idle_expiry: 1d
  - {name: by type, forward: {}, retry: {max: 1s}}
  - name: hook
    push:
      url: https://shop:${SUBSCRIPTION_HOOK_PUSH_URL_PASSWORD}@${PEER}/$hook
      secret: ${SUBSCRIPTION_HOOK_PUSH_SECRET}
      previous_secret: ${SUBSCRIPTION_HOOK_PUSH_PREVIOUS_SECRET}
      headers: {X-Api-Key: "${SUBSCRIPTION_HOOK_PUSH_HEADERS_X_API_KEY}"}
      concurrency: 3
      rate_per_second: 0.00005
      timeout: 5s
      status_classes: {"409": invalid_payload}
      breaker_failures: -1
      transform: "'${$}{PRICE} costs $5, $$ or ${$}{$}'"
      tls: {ca: "${CERTIFICATE}", cert: "${CERTIFICATE}", key: "${KEY}", server_name: example.com}
  - name: oauth
    push:
      url: https://${PEER}/
      oauth2: {token_url: "https://${PEER}/token", client_id: shop, client_secret: "${SUBSCRIPTION_OAUTH_PUSH_OAUTH2_CLIENT_SECRET}", scopes: [a, b]}
  - name: to-kafka
    push:
      kafka: {brokers: ["${PEER}"], topic: orders, tls: {}, sasl: {user: shop, password: "${SUBSCRIPTION_TO_KAFKA_PUSH_KAFKA_SASL_PASSWORD}"}}
  - name: to-rabbitmq
    push:
      rabbitmq: {url: "amqps://shop:${SUBSCRIPTION_TO_RABBITMQ_PUSH_RABBITMQ_URL_PASSWORD}@${PEER}/", exchange: orders, routing_key: all, tls: {}}
  - name: to-sqs
    push:
      sqs:
        queue_url: https://${PEER}/000000000000/orders
        region: eu-west-1
        access_key_id: dummy
        secret_access_key: ${SUBSCRIPTION_TO_SQS_PUSH_SQS_SECRET_ACCESS_KEY}
        session_token: ${SUBSCRIPTION_TO_SQS_PUSH_SQS_SESSION_TOKEN}
        tls: {}
  - name: to-sqs-as-server
    push:
      sqs: {queue_url: "https://${PEER}/000000000000/orders", server_identity: true}

sources:
  - name: kafka
    topic: orders
    paused: true
    max_lag: 1000
    kafka:
      brokers: ["${PEER}"]
      topic: orders
      group: shop
      start: latest
      sasl: {mechanism: scram-sha-256, user: shop, password: "${SOURCE_KAFKA_KAFKA_SASL_PASSWORD}"}
      tls: {}
  - name: rabbitmq
    topic: "${$}{NOT_A_VARIABLE}: #1"
    paused: true
    rabbitmq:
      url: amqps://shop:${SOURCE_RABBITMQ_RABBITMQ_URL_PASSWORD}@${PEER}/
      queue: orders
      id_from: message_id
      key_from: routing_key
      prefetch: 10
      tls: {}
  - name: sqs
    topic: orders
    paused: true
    sqs:
      queue_url: https://${PEER}/000000000000/orders
      region: eu-west-1
      access_key_id: dummy
      secret_access_key: ${SOURCE_SQS_SQS_SECRET_ACCESS_KEY}
      session_token: ${SOURCE_SQS_SQS_SESSION_TOKEN}
      concurrency: 2
      tls: {}
  - name: sqs-as-server
    topic: orders
    paused: true
    sqs: {queue_url: "https://${PEER}/000000000000/orders", server_identity: true}
  - name: outbox
    topic: orders
    paused: true
    outbox: {url: "postgres://shop:${SOURCE_OUTBOX_OUTBOX_URL_PASSWORD}@${PEER}/shop", table: events, tls: {}}
