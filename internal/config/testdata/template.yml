# As Ansible roles render it, with blanks for the variables that nobody set.
---
scope: billing
name: db1
log:
  level: INFO
  traceback_level: ERROR
  format: '%(asctime)s %(levelname)s: %(message)s'
  dateformat: ''
  dir: /var/log/patroni
  mode: 0640
  file_size: 25000000
  loggers: {patroni.postmaster: WARNING, urllib3: WARNING}
restapi:
  listen: 10.0.0.1:8008
  connect_address: ""
  certfile: ""
  keyfile: ""
  verify_client: ""
  authentication: {username: "", password: ""}
etcd3:
  hosts: 10.0.0.1:2379,10.0.0.2:2379
  url: ""
  cacert: ""
  username: ""
  password: ""
bootstrap:
  method: initdb
  post_init: ""
  dcs:
    master_start_timeout: 300
    synchronous_mode: false
    standby_cluster: {host: "", port: "", primary_slot_name: ""}
    postgresql:
      parameters:
        work_mem: 4MB
        work_mem: 64MB
postgresql:
  listen: 10.0.0.1,10.0.0.100,127.0.0.1:5432
  data_dir: /srv/billing
  bin_dir: ""
  authentication:
    superuser: {username: postgres, password: hunter2}
    replication: {username: replicator, password: hunter2}
    rewind: {username: "", password: ""}
  callbacks:
    on_start: ""
  create_replica_methods:
    - pgbackrest
    - basebackup
  pgbackrest: {command: pgbackrest --delta restore, keep_data: True, no_params: True}
  basebackup: {max-rate: '100M', wal-method: stream, verbose: true}
watchdog:
  mode: off
  safety_margin: -1
tags:
  nofailover: false
  replicatefrom: ""
