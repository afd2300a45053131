# As container images such as Spilo render it.
scope: &scope 'orders'
namespace: ''
etcd3:
  hosts: etcd-0:2379,etcd-1:2379
  scope: *scope
  ttl: 30
restapi: {listen: ':8008', connect_address: '10.2.0.5:8008'}
bootstrap:
  post_init: /scripts/prepare.sh "staff"
  dcs:
    loop_wait: 10
    maximum_lag_on_failover: 33554432
    standby_cluster:
      create_replica_methods: [from_archive, quick_copy]
      restore_command: envdir "/run/archive" /scripts/fetch.sh "%f" "%p"
    postgresql:
      use_pg_rewind: true
      parameters:
        archive_mode: "on"
        archive_timeout: 1800s
        wal_level: hot_standby
        wal_keep_segments: 16
        log_line_prefix: '%t [%p]: '
        autovacuum_vacuum_scale_factor: 0.05
  method: from_backup
  from_backup:
    command: envdir "/run/clone" /scripts/clone.py
      --until="2026-01-01 10:00"
    recovery_conf: {recovery_target_action: promote, recovery_target_inclusive: false}
  initdb: [{encoding: UTF8}, data-checksums]
  users:
    admin: {password: hunter2, options: [createrole]}
postgresql:
  name: 'orders-0'
  listen: '*:5432'
  connect_address: 10.2.0.5:5432
  data_dir: /home/postgres/data
  use_unix_socket: true
  use_unix_socket_repl: true
  parameters:
    log_file_mode: '0644'
    bg_mon.listen_address: '::'
  pg_hba:
    - hostssl all +staff 127.0.0.1/32 pam
  authentication:
    superuser: {username: postgres, password: 'hunter2'}
    replication: {username: standby, password: 'hunter2'}
  callbacks:
    on_role_change: '/scripts/changed.sh staff true'
  create_replica_method: [quick_copy]
  quick_copy: {command: /scripts/copy.sh, retries: 2}
  from_archive: {command: /scripts/restore.sh, no_master: 1}
