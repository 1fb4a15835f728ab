# The binary, its C libraries and the public certificate authorities: no shell, and no root.

# The C compiler in this image is all that AWS-LC, the cryptography library, needs: no CMake, Go or Perl.
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin lockkeeper \
    && install -Ds target/release/lockkeeper /image/usr/local/bin/lockkeeper
RUN ldd /image/usr/local/bin/lockkeeper | grep -o '/[^ ]*' | xargs cp --parents --dereference -t /image \
    && cp --parents /etc/ssl/certs/ca-certificates.crt /image
# The default place of the Unix socket, then those in which PgBouncer's stock files put it, the log and the pid.
RUN cd /image && mkdir -p -m 1777 tmp var/run/postgresql var/log/postgresql var/run/pgbouncer var/log/pgbouncer

FROM scratch
COPY --from=build /image /
USER 65532:65532
# Only for a configuration that names no address, and only if clients must prove who they are.
ENV PATH=/usr/local/bin LOCKKEEPER_DEFAULT_LISTEN_ADDR=*
EXPOSE 6432
HEALTHCHECK --interval=10s --timeout=5s CMD ["lockkeeper", "--health"]
# SIGINT waits for transactions and lock holders. SIGTERM would wait for idle clients too, and pools never leave.
STOPSIGNAL SIGINT
ENTRYPOINT ["lockkeeper"]
