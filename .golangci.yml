version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gochecknoinits
    - misspell
    - unconvert
  exclusions:
    presets:
      - std-error-handling
  settings:
    forbidigo:
      forbid:
        - {pattern: ^rapid\.Check$, msg: "use proptest.Check, which fixes the seed"}
    depguard:
      # Imports point one way: doors, push and bridges -> admin -> broker -> its parts -> core, store -> event.
      # Each layer lists what it may import, so a new package is out of its reach until it is added.
      rules:
        bottom:
          files: ["**/internal/{base,buffers,event,core,protocol,access,text/units,door/common/accept,door/common/jsoncheck}/**", "!$test"]
          list-mode: lax
          allow: [waybill/internal/core/filter, waybill/internal/core/keyindex, waybill/internal/core/topic, waybill/internal/event, waybill/internal/protocol/amqp/wire, waybill/internal/protocol/sqs]
          deny:
            - {pkg: waybill/, desc: the core and the formats know nothing above them and no store}
        store:
          files: ["**/internal/store/**", "!$test"]
          list-mode: lax
          allow: [waybill/internal/base, waybill/internal/event/pack, waybill/internal/store]
          deny:
            - {pkg: waybill/, desc: a store holds rows and does not know what they mean}
        broker:
          files: ["**/internal/broker/**", "!$test"]
          list-mode: lax
          allow:
            - waybill/internal/base
            - waybill/internal/broker
            - waybill/internal/core
            - waybill/internal/event
            - waybill/internal/protocol/remote
            - waybill/internal/protocol/webhook
            - waybill/internal/store
          deny:
            - {pkg: waybill/, desc: "the engine knows no door, destination or wiring"}
        public:
          files: ["**/client/*.go", "**/receiver/*.go", "**/internal/{show/loadgen,text/yamlfile}/*.go", "!$test"]
          list-mode: lax
          allow: [waybill/client, waybill/internal/base, waybill/internal/event, waybill/internal/protocol/webhook, waybill/internal/protocol/wire]
          deny:
            - {pkg: waybill/, desc: what runs in a client does not import the server}
        examples:
          files: ["**/examples/**", "!$test"]
          deny:
            - {pkg: waybill/internal, desc: an example uses only what a user can import}
        edges:
          files: ["**/internal/{door,push,bridge,admin,observe,show/lab}/**", "!$test", "!**/{kafkatest,sqstest}/**"]
          list-mode: lax
          allow: [waybill/internal/door/common, waybill/internal/store/backup]
          deny:
            - {pkg: waybill/internal/door, desc: "only the wiring imports a door: share a package below it, or have server hand it in"}
            - {pkg: waybill/internal/cluster, desc: go through the broker's Directory}
            - {pkg: waybill/internal/broker/rows, desc: go through the broker's parts}
            - {pkg: waybill/internal/server, desc: wiring imports the parts and not the reverse}
        doors:
          files: ["**/internal/{door,push,bridge,admin,observe}/**", "!$test"]
          list-mode: lax
          allow: [waybill/internal/store/backup]
          deny:
            - {pkg: waybill/internal/store, desc: go through the broker}
        admin:
          files: ["**/internal/admin/**", "!$test"]
          deny:
            - {pkg: waybill/internal/push, desc: admin lies below pushes and bridges}
            - {pkg: waybill/internal/bridge, desc: admin lies below pushes and bridges}
            - {pkg: waybill/internal/observe, desc: alerts and metrics are made from admin's diagnosis}
        observe:
          files: ["**/internal/observe/**", "!$test"]
          deny:
            - {pkg: waybill/internal/push, desc: have server hand in a Check or a Source}
            - {pkg: waybill/internal/bridge, desc: have server hand in a Check or a Source}
        cluster:
          files: ["**/internal/cluster/**", "!$test"]
          list-mode: lax
          allow: [waybill/internal/base, waybill/internal/broker, waybill/internal/store]
          deny:
            - {pkg: waybill/, desc: "what runs an engine knows no door, operator or wiring"}
formatters:
  enable:
    - gofmt
