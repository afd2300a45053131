# Every key of Patroni's that names no file to read at once. tls_test.go has those.
name: a
scope: s
namespace: /n/
thread_pool_size: 5
thread_stack_size: 524288
log: {type: json, level: INFO, traceback_level: DEBUG, format: [message], dateformat: '%F', static_fields: {a: b}, max_queue_size: 9,
  dir: /l, mode: 0600, file_num: 1, file_size: 99, loggers: {patroni: INFO}, deduplicate_heartbeat_logs: true}
etcd3: {proxy: 'http://p:1', url: 'http://u:1', hosts: ['h:1'], host: 'h:2', port: 1, srv: example.test, srv_suffix: x, protocol: http,
  use_proxies: true, username: u, password: hunter2}
restapi: {listen: '[::]:8008', connect_address: 'a:8008', auth: 'u:hunter2', ciphers: HIGH, verify_client: none, allowlist: [a, '::1', 10.0.0.0/8],
  allowlist_include_members: true, http_extra_headers: {A: b}, https_extra_headers: {C: d}, request_queue_size: 5, thread_pool_size: 5,
  server_tokens: Minimal}
ctl: {authentication: {username: u, password: hunter2}, insecure: true}
watchdog: {mode: require, device: /dev/w, safety_margin: 3}
tags: {nofailover: false, failover_priority: 2, nosync: false, sync_priority: 3, noloadbalance: true, clonefrom: true, replicatefrom: b,
  nostream: true, site: north}
bootstrap:
  method: own
  own: {command: make, no_params: false, keep_existing_recovery_conf: true, recovery_conf: {recovery_target: immediate}, size: 1}
  initdb: [data-checksums]
  post_bootstrap: after
  pg_hba: [local all all peer]
  dcs:
    ttl: 30
    loop_wait: 10
    retry_timeout: 10
    maximum_lag_on_failover: 1
    maximum_lag_on_syncnode: -1
    max_timelines_history: 1
    primary_start_timeout: 0
    primary_stop_timeout: 1
    primary_race_backoff: 1
    synchronous_mode: quorum
    synchronous_mode_strict: true
    synchronous_node_count: 2
    failsafe_mode: true
    pause: false
    check_timeline: true
    member_slots_ttl: 30min
    slots: {bare: , typed: {type: physical, cluster_type: standby}, inferred: {database: d, plugin: p}}
    ignore_slots: [{name: x, type: logical, database: d, plugin: p}]
    standby_cluster: {host: 'r1,::1', port: 5433, primary_slot_name: s, create_replica_methods: [basebackup], restore_command: r,
      archive_cleanup_command: c, recovery_min_apply_delay: 1min}
    postgresql:
      use_slots: true
      parameters: {max_connections: 25, max_wal_senders: 3, max_replication_slots: 4, max_worker_processes: 2, max_locks_per_transaction: 32,
        max_prepared_transactions: 1, wal_keep_size: 1GB, wal_level: logical, hot_standby: on, wal_log_hints: on, track_commit_timestamp: on}
      callbacks: {on_start: a, on_stop: a, on_restart: a, on_reload: a, on_role_change: a}
postgresql:
  listen: a,b:5433
  connect_address: a
  proxy_address: a:6432
  data_dir: /d
  config_dir: /c
  bin_dir: /b
  bin_name: {pg_ctl: a, initdb: a, pg_controldata: a, pg_basebackup: a, postgres: a, pg_isready: a, pg_rewind: a}
  authentication:
    superuser: &role {username: u, password: hunter2, sslmode: require, sslcert: a, sslkey: a, sslpassword: hunter2, sslrootcert: a, sslcrl: a,
      sslcrldir: a, gssencmode: disable, channel_binding: prefer, sslnegotiation: postgres}
    replication: *role
    rewind: {<<: *role, username: w}
  database: d
  pgpass: /p
  krbsrvname: k
  use_unix_socket: true
  use_unix_socket_repl: true
  parameters: {work_mem: 1MB, archive_command: 'PGPASSWORD=hunter2 push --to https://u:hunter2@h/ --password hunter2'}
  recovery_conf: {restore_command: r}
  pg_hba: ['host all all all ldap ldapbindpasswd="a hunter2"']
  pg_ident: [a b c]
  parameters_primary: {work_mem: 2MB, synchronous_standby_names: x}
  parameters_replica: {work_mem: 3MB}
  parameters_standby_leader: {work_mem: 4MB}
  pg_hba_primary: [p]
  pg_hba_replica: [r]
  pg_hba_standby_leader: [s]
  pg_ident_primary: [p]
  pg_ident_replica: [r]
  pg_ident_standby_leader: [s]
  custom_conf: /own.conf
  config_base_name: own
  pg_ctl_timeout: 90
  use_pg_rewind: true
  rewind: [progress]
  remove_data_directory_on_rewind_failure: true
  remove_data_directory_on_diverged_timelines: true
  pre_promote: fence 'a b'
  before_stop: drain
  create_replica_methods: [own, basebackup]
  own: {keep_data: true, no_leader: true, no_params: false, s3_secret_key: hunter2}
  basebackup: [{checkpoint: fast}, {compress: server-gzip}]
