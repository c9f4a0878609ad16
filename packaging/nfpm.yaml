# The paths are relative to the directory that packaging/build has filled.
name: failover
arch: ${GOARCH}
version: ${VERSION}
section: admin
maintainer: The go-corosync authors
homepage: https://github.com/go-corosync/corosync
license: BSD-3-Clause
description: |
  Keeps each service running on exactly one node of a corosync cluster
  It comes with lockd, which runs commands under cluster locks, and with
  clusterinfo, which shows the state of corosync.
umask: 0o022
depends: [corosync]
recommends: [resource-agents, fence-agents, dbus, kmod]
overrides:
  rpm:
    recommends: [resource-agents, fence-agents-all, dbus, kmod]
contents:
  - {src: bin/*, dst: /usr/bin/, file_info: {mode: 0o755}}
  - {src: units/*, dst: /usr/lib/systemd/system/}
  - {src: manual/*.1.gz, dst: /usr/share/man/man1/}
  - {src: completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: share, dst: /usr/share/failover, type: tree}
  - {src: doc, dst: /usr/share/doc/failover, type: tree}
  - {dst: /etc/failover, type: dir}
  - {src: packaging/failover.toml, dst: /etc/failover/failover.toml, type: config|noreplace, file_info: {mode: 0o600}}
  - {src: packaging/needrestart.conf, dst: /etc/needrestart/conf.d/failover.conf, type: config, packager: deb}
scripts:
  postinstall: packaging/reload-units
  preremove: packaging/stop-units
  postremove: packaging/reload-units
