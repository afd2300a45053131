# Three nodes, three etcd members and the proxy, on one host. See docs/install.md.
name: pgbaton

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-etcd: &etcd
  <<: *confined
  image: gcr.io/etcd-development/etcd:v3.6.17
  networks: [etcd]
  healthcheck:
    test: [CMD, etcdctl, endpoint, health]
    interval: 5s

x-etcd-environment: &etcd-environment
  ETCD_DATA_DIR: /var/lib/etcd/data
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
  ETCD_INITIAL_CLUSTER: etcd1=http://etcd1:2380,etcd2=http://etcd2:2380,etcd3=http://etcd3:2380
  ETCD_AUTO_COMPACTION_RETENTION: 1h

x-pgbaton: &pgbaton
  <<: *confined
  build:
    context: .
    args:
      PG_MAJOR: ${PG_MAJOR:-18}

x-node: &node
  <<: *pgbaton
  networks: [default, etcd]
  # This also stops the nodes before etcd.
  depends_on: [etcd1, etcd2, etcd3]
  tmpfs: ["/tmp:mode=1777", "/var/run/postgresql:uid=999,gid=999"]
  shm_size: 256m
  stop_grace_period: 5m
  healthcheck:
    test: [CMD, pg_isready, --quiet, --host, 127.0.0.1]
    interval: 5s
    start_period: 2m

x-node-environment: &node-environment
  PATRONI_SCOPE: main
  PATRONI_ETCD3_HOSTS: etcd1:2379,etcd2:2379,etcd3:2379
  PATRONI_SUPERUSER_PASSWORD: ${SUPERUSER_PASSWORD:?put it in .env, as docs/install.md shows}
  PATRONI_REPLICATION_PASSWORD: ${REPLICATION_PASSWORD:?put it in .env, as docs/install.md shows}

services:
  etcd1:
    <<: *etcd
    volumes: ["etcd1:/var/lib/etcd"]
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd1
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd1:2380

  etcd2:
    <<: *etcd
    volumes: ["etcd2:/var/lib/etcd"]
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd2
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd2:2380

  etcd3:
    <<: *etcd
    volumes: ["etcd3:/var/lib/etcd"]
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd3
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd3:2380

  pg1:
    <<: *node
    volumes: ["pg1:/var/lib/postgresql"]
    environment:
      <<: *node-environment
      PATRONI_NAME: pg1
      PATRONI_RESTAPI_CONNECT_ADDRESS: pg1:8008
      PATRONI_POSTGRESQL_CONNECT_ADDRESS: pg1:5432

  pg2:
    <<: *node
    volumes: ["pg2:/var/lib/postgresql"]
    environment:
      <<: *node-environment
      PATRONI_NAME: pg2
      PATRONI_RESTAPI_CONNECT_ADDRESS: pg2:8008
      PATRONI_POSTGRESQL_CONNECT_ADDRESS: pg2:5432

  pg3:
    <<: *node
    volumes: ["pg3:/var/lib/postgresql"]
    environment:
      <<: *node-environment
      PATRONI_NAME: pg3
      PATRONI_RESTAPI_CONNECT_ADDRESS: pg3:8008
      PATRONI_POSTGRESQL_CONNECT_ADDRESS: pg3:5432

  proxy:
    <<: *pgbaton
    depends_on: [pg1, pg2, pg3]
    command: >-
      proxy --primary-listen :5000 --replica-listen :5001 --http-listen :7000
      --member http://pg1:8008 --member http://pg2:8008 --member http://pg3:8008
    ports: ["127.0.0.1:5000:5000", "127.0.0.1:5001:5001", "127.0.0.1:7000:7000"]

networks:
  # Whoever reaches etcd controls the cluster.
  etcd:
    internal: true

volumes:
  etcd1:
  etcd2:
  etcd3:
  pg1:
  pg2:
  pg3:
