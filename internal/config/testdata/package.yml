# As Debian's package renders it.
scope: "17-main"
namespace: "/postgresql-common/"
name: db1
etcd3:
  host: 127.0.0.1:2379
restapi:
  listen: 10.0.0.1:8008
bootstrap:
  method: pg_createcluster
  pg_createcluster:
    command: /usr/share/patroni/pg_createcluster_patroni
  dcs:
    check_timeline: true
    postgresql:
      remove_data_directory_on_rewind_failure: true
      parameters:
#        max_wal_senders: 10
      pg_hba:
      - local   all   all   peer
postgresql:
  create_replica_method:
    - pg_clonecluster
  pg_clonecluster:
    command: /usr/share/patroni/pg_clonecluster_patroni
  listen: "*:5432"
  connect_address: 10.0.0.1:5432
  use_unix_socket: true
  data_dir: /var/lib/postgresql/17/main
  config_dir: /etc/postgresql/17/main
  authentication:
    replication:
      username: "replicator"
      password: "hunter2"
    superuser:
      username: "postgres"
      password:
