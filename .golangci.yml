version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # The layers, from the bottom up. Each may import only what it lists of Cairn. A final $ leaves out subpackages.
    # Package cairn, cmd and internal/app are above them all.
    depguard:
      rules:
        below-app: # The rules that follow allow internal/, but not this part of it.
          files: ["${config-path}/*/**", "!${config-path}/cmd/**", "!${config-path}/internal/app/**", "!$test"]
          deny: [{ pkg: github.com/cairn-server/cairn/internal/app, desc: "only package cairn, cmd and tests may import it" }]
        plumbing: # It knows nothing of runs.
          files: ["${config-path}/internal/**", "!${config-path}/internal/app/**", "!$test"]
          <<: &only-these
            list-mode: lax
            deny: [{ pkg: github.com/cairn-server/cairn, desc: "imports point down; see docs/architecture.md" }]
          allow:
            - github.com/cairn-server/cairn/internal/
            - github.com/cairn-server/cairn/migrations
        storage: # It knows nothing of graphs or users.
          files: ["${config-path}/checkpoints/**", "${config-path}/store/**", "${config-path}/migrations/**", "!${config-path}/checkpoints/custom/**", "!$test"]
          <<: *only-these
          allow:
            - github.com/cairn-server/cairn/checkpoints
            - github.com/cairn-server/cairn/internal/
            - github.com/cairn-server/cairn/store
        auth: # It decides on values, and reads no resource.
          files: ["${config-path}/auth/*.go", "!$test"]
          <<: *only-these
          allow:
            - github.com/cairn-server/cairn/internal/
            - github.com/cairn-server/cairn/store
        engines: # checkpoints/custom runs the project's own checkpointer in a worker.
          files: ["${config-path}/engines/**", "${config-path}/checkpoints/custom/**", "!$test"]
          <<: *only-these
          allow:
            - github.com/cairn-server/cairn/checkpoints
            - github.com/cairn-server/cairn/engines
            - github.com/cairn-server/cairn/internal/
            - github.com/cairn-server/cairn/store
        handlerpool: # It runs the project's auth handlers in a worker.
          files: ["${config-path}/auth/handlerpool/**", "!$test"]
          <<: *only-these
          allow:
            - github.com/cairn-server/cairn/auth$
            - github.com/cairn-server/cairn/engines
            - github.com/cairn-server/cairn/internal/
        execution: # It reaches graphs only through the Engine interface.
          files: ["${config-path}/execution/**", "!$test"]
          <<: *only-these
          allow:
            - github.com/cairn-server/cairn/auth$
            - github.com/cairn-server/cairn/checkpoints
            - github.com/cairn-server/cairn/engines$
            - github.com/cairn-server/cairn/engines/plain
            - github.com/cairn-server/cairn/execution
            - github.com/cairn-server/cairn/internal/
            - github.com/cairn-server/cairn/store
        resources: # It reaches the runner only through an interface.
          files: ["${config-path}/resources/*.go", "${config-path}/crons/**", "!$test"]
          <<: *only-these
          allow:
            - github.com/cairn-server/cairn/auth$
            - github.com/cairn-server/cairn/checkpoints
            - github.com/cairn-server/cairn/engines$
            - github.com/cairn-server/cairn/engines/plain
            - github.com/cairn-server/cairn/execution$
            - github.com/cairn-server/cairn/execution/events
            - github.com/cairn-server/cairn/execution/feed
            - github.com/cairn-server/cairn/execution/queue
            - github.com/cairn-server/cairn/execution/relay
            - github.com/cairn-server/cairn/execution/releases
            - github.com/cairn-server/cairn/execution/webhooks
            - github.com/cairn-server/cairn/internal/
            - github.com/cairn-server/cairn/resources
            - github.com/cairn-server/cairn/store
        above-resources: # These know the requests of resources, and nothing of HTTP.
          files: ["${config-path}/maintenance/**", "${config-path}/auth/access/**", "!$test"]
          <<: *only-these
          allow:
            - github.com/cairn-server/cairn/auth$
            - github.com/cairn-server/cairn/checkpoints
            - github.com/cairn-server/cairn/crons
            - github.com/cairn-server/cairn/engines$
            - github.com/cairn-server/cairn/engines/plain
            - github.com/cairn-server/cairn/execution
            - github.com/cairn-server/cairn/internal/
            - github.com/cairn-server/cairn/maintenance
            - github.com/cairn-server/cairn/migrations
            - github.com/cairn-server/cairn/resources
            - github.com/cairn-server/cairn/store
        api: # It only speaks HTTP. The proxy passes custom routes to a worker.
          files: ["${config-path}/api/**", "!$test"]
          <<: *only-these
          allow:
            - github.com/cairn-server/cairn/api
            - github.com/cairn-server/cairn/auth
            - github.com/cairn-server/cairn/checkpoints$
            - github.com/cairn-server/cairn/crons
            - github.com/cairn-server/cairn/engines$
            - github.com/cairn-server/cairn/engines/langgraph/workers
            - github.com/cairn-server/cairn/execution$
            - github.com/cairn-server/cairn/execution/events
            - github.com/cairn-server/cairn/execution/feed
            - github.com/cairn-server/cairn/execution/protocol
            - github.com/cairn-server/cairn/execution/queue
            - github.com/cairn-server/cairn/execution/releases
            - github.com/cairn-server/cairn/internal/
            - github.com/cairn-server/cairn/maintenance
            - github.com/cairn-server/cairn/openapi
            - github.com/cairn-server/cairn/resources
            - github.com/cairn-server/cairn/store
            - github.com/cairn-server/cairn/web
    misspell:
      ignore-rules:
        - cancelled # The API's own spelling.
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      checks:
        - all
        - -ST1005 # Errors are shown to users and may begin with a name, such as PostgreSQL.
  exclusions:
    presets:
      - comments # A comment is for what the name cannot say.
      - std-error-handling # Nothing can be done about a failed Close or print.
    paths:
      - node_modules # Some npm packages ship Go files.
    rules:
      - path: _test\.go # Test helpers close the bodies, out of this linter's sight.
        linters: [bodyclose]
      - linters: [revive] # A parameter's name documents it even where it is not used.
        text: "^unused-parameter"
      - linters: [revive] # Errors may begin with a name; see ST1005 above.
        text: "^error-strings"

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
