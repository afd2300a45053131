# What is the same in every container. Mount a file over this one, or give the rest in variables:
#   PATRONI_SCOPE, PATRONI_NAME, PATRONI_ETCD3_HOSTS
#   PATRONI_RESTAPI_CONNECT_ADDRESS, PATRONI_POSTGRESQL_CONNECT_ADDRESS
#   PATRONI_SUPERUSER_PASSWORD, PATRONI_REPLICATION_PASSWORD (or each with _FILE)

restapi:
  listen: 0.0.0.0:8008

bootstrap:
  initdb:
    - encoding: UTF8
    - data-checksums

postgresql:
  listen: 0.0.0.0:5432
  data_dir: /var/lib/postgresql/data
  # It holds a password, so it stays off the volume.
  pgpass: /tmp/pgpass
  authentication:
    superuser: {username: postgres}
    replication: {username: replicator}
  parameters:
    unix_socket_directories: /var/run/postgresql
  pg_hba:
    - local all postgres peer
    - host all all all scram-sha-256
    - host replication all all scram-sha-256
