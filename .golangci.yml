version: "2"

run:
  allow-parallel-runners: true
  build-tags: [soak, upgrade, watchdog]

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB"
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: var-naming
    testifylint:
      disable:
        # Whether a test can go on after a failed check is for its author to say.
        - require-error
    usetesting:
      # A test's context ends before its clean-up, and its directory may be too
      # long for a socket's name.
      context-background: false
      os-mkdir-temp: false
  exclusions:
    rules:
      - linters: [errcheck]
        source: '^\s*defer .*\.(Close|RemoveAll)\('

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/go-corosync/corosync

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
