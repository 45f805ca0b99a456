version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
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
