topics:
  - name: shop.orders
  - name: shop.mail

subscriptions:
  - name: shop.warehouse
    bindings: [{topic: shop.orders}]
    retry: &quickly {initial: 50ms, max: 1s}
    push:
      url: ${WAREHOUSE_URL}
      secret: ${WAREHOUSE_SECRET}
  - name: shop.billing
    bindings: [{topic: shop.orders, pattern: order.shipped}]
    retry: *quickly
    lease: 5s
  - name: shop.loyalty
    bindings: [{topic: shop.orders, pattern: order.placed}]
    retry: *quickly
    lease: 5s
  - name: shop.receipts
    bindings: [{topic: shop.orders, pattern: order.shipped}]
    retry: *quickly
    lease: 5s

sources:
  - name: shop.outbox
    topic: shop.orders
    outbox:
      url: ${DATABASE_URL}
