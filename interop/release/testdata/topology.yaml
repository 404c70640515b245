topics:
  - name: invoices
    partitions: 4

subscriptions:
  - name: billing
    bindings: [{topic: invoices, pattern: invoice.*}]
    retry: {max_attempts: 10}
