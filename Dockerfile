FROM rust:1.95-slim-bookworm AS build
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential libcurl4-openssl-dev libssl-dev pkg-config
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin ifnewer \
    && install --strip target/release/ifnewer /ifnewer

# It has glibc, libgcc, libssl and the CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /ifnewer /usr/local/bin/ifnewer
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV IFNEWER_CONFIG=/etc/ifnewer/ifnewer.toml
ENTRYPOINT ["ifnewer"]
CMD ["run"]
