version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - misspell
    - nilerr
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # Text for a person, where there is nowhere left to report a failure.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        # Closing these loses no data. Closing a file can, so that is checked.
        - (io.ReadCloser).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - (*google.golang.org/grpc.ClientConn).Close
        - (*github.com/nodecurator/nodecurator/curator/client.Client).Close
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disable-stuttering-check]
        - name: package-comments
        - name: error-naming
        - name: error-return
        - name: receiver-naming
        - name: unreachable-code
  exclusions:
    generated: strict

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
