# From the repository's root:  docker build -f ops/deploy/Dockerfile -t s1q .
# This image has not been built yet.

# Earlier compilers can make code that silently corrupts data on GB202, as in an RTX 5090.
ARG CUDA=13.1.1

FROM golang:1.26 AS go
FROM rust:1 AS rust

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
COPY --from=go /usr/local/go /usr/local/go
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/go/bin:/usr/local/cargo/bin:$PATH
WORKDIR /src
COPY . .
ARG VERSION=development
RUN --mount=type=cache,target=/root/.cache --mount=type=cache,target=/root/go \
    make -j"$(nproc)" install PREFIX=/out VERSION="$VERSION"

FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04
COPY --from=build /out /usr/local
# Any CUDA 13 driver will do. The image's newer one would replace it, and fail on a GeForce card.
ENV NVIDIA_REQUIRE_CUDA="cuda>=13.0"
RUN rm -rf /usr/local/cuda/compat
RUN useradd --uid 10001 --home-dir /var/lib/s1q --create-home s1q
USER 10001
# The model, the saved algorithm selections and an embedded broker's data all lie under HOME.
ENV HOME=/var/lib/s1q
WORKDIR /var/lib/s1q
ENTRYPOINT ["s1q"]
CMD ["demo"]
