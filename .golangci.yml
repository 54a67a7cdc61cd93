version: "2"

run:
  timeout: 10m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    # The import rules of docs/architecture.md. Tests may import anything.
    depguard:
      rules:
        configs:
          list-mode: lax
          files: ["${base-path}/configs/**", "!$test"]
          deny:
            - {pkg: github.com/s1q/s1q, desc: configs imports nothing else of ours}
        messages:
          list-mode: lax
          files: ["${base-path}/messages/**", "!$test"]
          allow: [github.com/s1q/s1q/messages]
          deny:
            - {pkg: github.com/s1q/s1q, desc: messages imports nothing else of ours}
            - {pkg: C$, desc: clients build without cgo}
        engine:
          list-mode: lax
          files: ["${base-path}/engine/**", "!$test"]
          allow: [github.com/s1q/s1q/engine, github.com/s1q/s1q/messages$, github.com/s1q/s1q/messages/catalog]
          deny:
            - {pkg: github.com/s1q/s1q, desc: engine imports only messages}
            - {pkg: github.com/nats-io, desc: engine knows nothing of NATS}
        cuda:
          list-mode: lax
          files: ["${base-path}/cuda/**", "!$test"]
          allow: [github.com/s1q/s1q/cuda, github.com/s1q/s1q/engine/device]
          deny:
            - {pkg: github.com/s1q/s1q, desc: cuda imports only engine/device}
        worker:
          list-mode: lax
          files: ["${base-path}/worker/**", "!$test"]
          allow:
            - github.com/s1q/s1q/worker
            - github.com/s1q/s1q/messages
            - github.com/s1q/s1q/engine
          deny:
            - {pkg: github.com/s1q/s1q, desc: worker imports only messages and engine}
        ops:
          list-mode: lax
          files: ["${base-path}/ops/**", "!$test"]
          deny:
            - {pkg: github.com/s1q/s1q/tests, desc: the product does not import its tests}
  exclusions:
    presets: [std-error-handling]
    rules:
      # A type's comment covers the methods with which it implements an interface.
      - linters: [revive]
        text: "exported: exported method"
      # Tests misspell things on purpose.
      - linters: [misspell]
        path: _test\.go$

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
