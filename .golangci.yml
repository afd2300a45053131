version: "2"
run:
  tests: true
  build-tags: [dist, kubernetes]
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - misspell
    - unconvert
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
