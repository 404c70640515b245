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
        public:
          files: ["**/client/*.go", "**/receiver/*.go", "!$test"]
          deny:
            - {pkg: waybill/internal/broker, desc: public packages do not import the server}
            - {pkg: waybill/internal/door, desc: public packages do not import the server}
            - {pkg: waybill/internal/server, desc: public packages do not import the server}
        core:
          files: ["**/internal/{event,pack,route,topic,ledger}/*.go", "!$test"]
          deny:
            - {pkg: waybill/internal/broker, desc: the core knows nothing above it}
            - {pkg: waybill/internal/store, desc: the core does no I/O}
        broker:
          files: ["**/internal/broker/*.go", "**/internal/store/**", "!$test"]
          deny:
            - {pkg: waybill/internal/door, desc: the engine knows no door}
            - {pkg: waybill/internal/push, desc: the engine knows no destination}
            - {pkg: waybill/internal/server, desc: the engine knows no wiring}
        edges:
          files: ["**/internal/{door,push,bridge,alert,metrics,dashboard}/**", "!$test"]
          deny:
            - {pkg: waybill/internal/ledger, desc: go through the broker}
            - {pkg: waybill/internal/topic, desc: go through the broker}
            - {pkg: waybill/internal/store, desc: go through the broker}
            - {pkg: waybill/internal/server, desc: wiring imports the parts and not the reverse}
formatters:
  enable:
    - gofmt
