# packaging/dist runs nfpm in an unpacked tarball, with this directory copied into it.
name: pgbaton
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: database
priority: optional
maintainer: The pgbaton maintainers <maintainers@pgbaton.invalid>
description: |-
  Automatic failover for PostgreSQL
  An agent beside each PostgreSQL server elects a leader in etcd, promotes a
  standby when the primary fails, and brings the old primary back. It takes
  Patroni's configuration, and serves its REST API and commands.

contents:
  - {src: bin/*, dst: /usr/bin/}
  - {src: lib/pgbaton, dst: /usr/lib/pgbaton, type: tree}
  - {src: package/pgbaton.service, dst: /usr/lib/systemd/system/pgbaton.service, file_info: {mode: 0644}}
  - {src: share/pgbaton, dst: /usr/share/pgbaton, type: tree}
  - {src: share/doc/pgbaton, dst: /usr/share/doc/pgbaton, type: tree}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {src: package/needrestart.conf, dst: /etc/needrestart/conf.d/pgbaton.conf, type: config|noreplace, file_info: {mode: 0644}}
  - {src: package/changelog.gz, dst: /usr/share/doc/pgbaton/changelog.gz, packager: deb}
  - {src: package/lintian-overrides, dst: /usr/share/lintian/overrides/pgbaton, packager: deb, file_info: {mode: 0644}}

scripts:
  postinstall: package/after-install
  preremove: package/before-remove
  postremove: package/after-remove

# PostgreSQL is only suggested: its release is the operator's choice, and Debian's package starts a server of its own.
overrides:
  deb:
    depends: [passwd]
    suggests: [postgresql]
  rpm:
    depends: [bash, shadow-utils, util-linux]

rpm:
  buildhost: pgbaton
