# The binary, its C libraries and the public certificate authorities: no shell, and no root.

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin lockkeeper \
    && install -Ds target/release/lockkeeper /image/usr/local/bin/lockkeeper
RUN ldd /image/usr/local/bin/lockkeeper | grep -o '/[^ ]*' | xargs cp --parents --dereference -t /image \
    && cp --parents /etc/ssl/certs/ca-certificates.crt /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
# With a URL, lockkeeper refuses to listen here unless clients must give a password.
ENV PATH=/usr/local/bin LOCKKEEPER_LISTEN_ADDR=*
EXPOSE 6432
HEALTHCHECK --interval=10s --timeout=5s CMD ["lockkeeper", "--health"]
# SIGINT waits for transactions and lock holders. SIGTERM would wait for idle clients too, and pools never leave.
STOPSIGNAL SIGINT
ENTRYPOINT ["lockkeeper"]
