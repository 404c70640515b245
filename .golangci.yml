version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - unconvert
  exclusions:
    presets:
      - std-error-handling
  settings:
    depguard:
      rules:
        # Imports point one way: doors, push and pages -> broker -> ledger, topic, route, store -> event.
        # The lower layers list what they may import, so a new package is out of their reach until it is added.
        core:
          files: ["**/internal/{event,pack,route,topic,ledger,wire,webhook,remote,auth,units,accept,jsoncheck}/*.go", "!$test"]
          list-mode: lax
          allow: [waybill/internal/event, waybill/internal/pack]
          deny:
            - {pkg: waybill/, desc: the core knows nothing above it and no store}
        store:
          files: ["**/internal/{store,backup}/**", "!$test"]
          list-mode: lax
          allow: [waybill/internal/pack, waybill/internal/store]
          deny:
            - {pkg: waybill/, desc: a store holds rows and does not know what they mean}
        broker:
          files: ["**/internal/broker/**", "!$test"]
          list-mode: lax
          allow:
            - waybill/internal/broker
            - waybill/internal/event
            - waybill/internal/ledger
            - waybill/internal/pack
            - waybill/internal/remote
            - waybill/internal/route
            - waybill/internal/store
            - waybill/internal/topic
            - waybill/internal/webhook
          deny:
            - {pkg: waybill/, desc: "the engine knows no door, destination or wiring"}
        public:
          files: ["**/client/*.go", "**/receiver/*.go", "**/internal/{loadgen,yamlfile}/*.go", "!$test"]
          list-mode: lax
          allow: [waybill/client, waybill/internal/event, waybill/internal/webhook, waybill/internal/wire]
          deny:
            - {pkg: waybill/, desc: what runs in a client does not import the server}
        examples:
          files: ["**/examples/**", "!$test"]
          deny:
            - {pkg: waybill/internal, desc: an example uses only what a user can import}
        edges:
          files: ["**/internal/{door,push,bridge,alert,audit,metrics,dashboard}/**", "!$test"]
          deny:
            - {pkg: waybill/internal/cluster, desc: go through the broker's Directory}
            - {pkg: waybill/internal/ledger, desc: go through the broker}
            - {pkg: waybill/internal/topic, desc: go through the broker}
            - {pkg: waybill/internal/store, desc: go through the broker}
            - {pkg: waybill/internal/server, desc: wiring imports the parts and not the reverse}
        web:
          files: ["**/internal/{door/httpapi,door/httpguard,dashboard}/*.go", "!$test"]
          list-mode: lax
          allow: [waybill/internal/door/httpguard]
          deny:
            - {pkg: waybill/internal/door, desc: "no door imports another: share a package below both, or hand it in from server"}
        hosts:
          files: ["**/internal/{cluster,lab}/**", "!$test"]
          deny:
            - {pkg: waybill/internal/door, desc: what runs an engine knows no door}
            - {pkg: waybill/internal/ledger, desc: go through the broker}
            - {pkg: waybill/internal/topic, desc: go through the broker}
            - {pkg: waybill/internal/server, desc: wiring imports the parts and not the reverse}
formatters:
  enable:
    - gofmt
