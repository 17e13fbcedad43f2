# From the root of the repository:
#   docker build -f deploy/Dockerfile -t quarot:0.3.0 .
#   docker build -f deploy/Dockerfile -t quarot:0.3.0-cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu

FROM debian:12-slim AS cpu
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl tini \
    && rm -rf /var/lib/apt/lists/*

# Without libibverbs and its providers, NCCL falls back from InfiniBand to TCP.
FROM cpu AS cuda
RUN curl -fsSL -o /tmp/keyring.deb \
      https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb \
    && dpkg -i /tmp/keyring.deb && apt-get update \
    && apt-get install -y --no-install-recommends libcublas-13-0 libcusolver-13-0 libnccl2 \
      libibverbs1 ibverbs-providers \
    && rm -rf /tmp/keyring.deb /var/lib/apt/lists/*
ENV LD_LIBRARY_PATH=/usr/local/cuda-13.0/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM cpu AS cpu-tools

FROM cuda AS cuda-tools
RUN apt-get update && apt-get install -y --no-install-recommends \
      cuda-cudart-dev-13-0 cuda-nvcc-13-0 libcublas-dev-13-0 libcusolver-dev-13-0 libnccl-dev
ENV CUDACXX=/usr/local/cuda-13.0/bin/nvcc

FROM ${DEVICE}-tools AS build
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
# run.sh is copied first, so that the toolchain's layer outlives changes to the sources.
COPY run.sh /src/
RUN /src/run.sh toolchain
COPY . /src
RUN /src/run.sh package

FROM ${DEVICE}
RUN --mount=from=build,source=/src/build,target=/build \
    apt-get update && apt-get install -y --no-install-recommends /build/quarot_*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home quarot \
    && install -d -o quarot -g quarot /var/cache/quarot /var/lib/quarot
USER 10001:10001
ENV XDG_CACHE_HOME=/var/cache/quarot
EXPOSE 8000
# As process 1, quarot would ignore SIGTERM until its model is loaded.
ENTRYPOINT ["tini", "--", "quarot"]
CMD ["serve", "--host", "0.0.0.0"]
