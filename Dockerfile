# docker build --build-arg PG_MAJOR=17 -t pgbaton:17 .

# Another release of Debian can sort text differently: keep to one for the life of a cluster.
ARG DEBIAN=trixie

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    GOARCH=$TARGETARCH GOTOOLCHAIN=auto make build

# Not the postgres image: before 18 it declares a volume that would hide the data from ours.
FROM debian:${DEBIAN}-slim
ARG PG_MAJOR=18
RUN export DEBIAN_FRONTEND=noninteractive \
    && groupadd --system --gid 999 postgres \
    && useradd --system --uid 999 --gid 999 --home-dir /var/lib/postgresql --shell /bin/bash postgres \
    && apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates postgresql-common \
    && mkdir -p /etc/postgresql-common/createcluster.d \
    && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/pgbaton.conf \
    && /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y \
    && apt-get install --yes --no-install-recommends "postgresql-${PG_MAJOR}" \
    && rm -rf /var/lib/apt/lists/* /etc/ssl/private/ssl-cert-snakeoil.key /etc/ssl/certs/ssl-cert-snakeoil.pem
RUN --mount=from=build,source=/src,target=/src /src/packaging/image/layout / /src/bin

# packaging/image/config reads what follows: keep to one unquoted variable a line.
ENV PATH=/usr/lib/postgresql/${PG_MAJOR}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENV PG_MAJOR=${PG_MAJOR}
ENV PGDATA=/var/lib/postgresql/data
ENV HOME=/var/lib/postgresql
ENV LANG=C.UTF-8
ENV PATRONICTL_CONFIG_FILE=/etc/pgbaton/pgbaton.yml
# By number, so that Kubernetes can tell that it is not root.
USER 999:999
WORKDIR /var/lib/postgresql
VOLUME /var/lib/postgresql
EXPOSE 5432 8008
# On this signal a primary hands over before it stops.
STOPSIGNAL SIGTERM
ENTRYPOINT ["/usr/bin/pgbaton"]
CMD ["/etc/pgbaton/pgbaton.yml"]
