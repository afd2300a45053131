apiVersion: v2
name: pgbaton
description: PostgreSQL that fails over by itself, with its etcd and a proxy
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [postgresql, failover, high-availability]
