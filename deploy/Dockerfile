# From the checkout's root: docker build --file deploy/Dockerfile --tag replayring .
# That makes the last stage, the server. The stages "actor" and "learner" hold the examples that compose.yaml runs.
ARG BASE=debian:12-slim

FROM ${BASE} AS tools
COPY packaging/debian-packages.txt packaging/nvcc.txt /tmp/
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive xargs apt-get install --yes --no-install-recommends </tmp/debian-packages.txt
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --requirement /tmp/nvcc.txt \
 && ln -s /opt/venv/lib/python3*/site-packages/nvidia/cu13 /usr/local/cuda
# A compiler takes up to 2 GB of memory.
ARG JOBS=2
ENV CMAKE_BUILD_PARALLEL_LEVEL=${JOBS}

FROM tools AS build
COPY . /source
RUN cmake -S /source -B /build -G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=12 \
      -DREPLAYRING_CUDA=ON -DREPLAYRING_PYTHON=OFF -DREPLAYRING_TORCH=OFF -DREPLAYRING_TESTS=OFF \
      -DREPLAYRING_BENCH=OFF -DCMAKE_EXE_LINKER_FLAGS=-s \
 && cmake --build /build

FROM tools AS build-learner
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends libtorch-dev
COPY --from=build /source /source
COPY --from=build /build /build
RUN cmake /build -DREPLAYRING_TORCH=ON && cmake --build /build --target example_learner

FROM ${BASE} AS runtime
# A new volume takes the owner of the folder that it covers.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      libgrpc++1.51 libhwy1 libprometheus-cpp-core1.0 libspdlog1.10 libtbb12 libyaml-0-2 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group replayring \
 && install --directory --owner replayring --group replayring /var/lib/replayring /run/replayring
USER 10001:10001

FROM runtime AS actor
COPY --from=build /build/bin/example_actor /usr/local/bin/
ENTRYPOINT ["example_actor"]

FROM runtime AS learner
USER root
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends libtorch1.13 \
 && rm -rf /var/lib/apt/lists/*
USER 10001:10001
COPY --from=build-learner /build/bin/example_learner /usr/local/bin/
ENTRYPOINT ["example_learner"]

FROM runtime AS server
COPY --from=build /build/bin/replayring /usr/local/bin/
EXPOSE 7373 7374
# The server listens only once it has restored its checkpoint.
HEALTHCHECK --interval=5s --timeout=5s --start-period=10m CMD ["replayring", "health", "--timeout", "3"]
ENTRYPOINT ["replayring"]
CMD ["serve", "--listen", "0.0.0.0:7373", "--checkpoint-dir", "/var/lib/replayring"]
