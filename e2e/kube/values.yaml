# What the chart needs on the test cluster: its images, and its volumes.
image: {repository: localhost/pgbaton, tag: test, pullPolicy: Never}
persistence: {storageClass: local}
etcd:
  image: {repository: localhost/etcd, tag: test, pullPolicy: Never}
  persistence: {storageClass: local}
