# Compiles RocksDB into the binary, which takes about 40 CPU-minutes.
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN cargo fetch --locked && cargo build --locked --release --package muster

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data muster && install -d -o muster /data /checkpoints
COPY --from=build /source/target/release/muster /usr/local/bin/muster
USER 10001
WORKDIR /data
EXPOSE 50051
ENTRYPOINT ["muster"]
CMD ["--help"]
