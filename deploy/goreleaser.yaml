# From the repository's root: goreleaser release --snapshot --clean --config deploy/goreleaser.yaml
version: 2
project_name: rpcprobe

builds:
  - main: ./cmd/rpcprobe
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release={{ .Version }}"]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [LICENSE, README.md, CHANGELOG.md, docs/*.md, deploy/alerts.yaml, deploy/*.json, deploy/rpcprobe.*]

nfpms:
  - formats: [deb]
    description: A gateway that makes unreliable RPC endpoints behave like one good one, and a probe for them
    maintainer: The rpcrotor project
    license: MIT
    section: net
    dependencies: [ca-certificates]
    contents:
      - src: deploy/rpcprobe.service
        dst: /usr/lib/systemd/system/rpcprobe.service
      - src: deploy/rpcprobe.yaml
        dst: /etc/rpcprobe/rpcprobe.yaml
        type: config|noreplace
      - src: deploy/rpcprobe.env
        dst: /etc/rpcprobe/rpcprobe.env
        type: config|noreplace
        file_info:
          mode: 0600
      - src: LICENSE
        dst: /usr/share/doc/rpcprobe/copyright
      - src: deploy/alerts.yaml
        dst: /usr/share/doc/rpcprobe/alerts.yaml
      - src: deploy/dashboard.json
        dst: /usr/share/doc/rpcprobe/dashboard.json

changelog:
  disable: true
