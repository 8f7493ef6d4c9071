# docker build -t cosyserve .                        for a CPU
# docker build -t cosyserve:cuda --target cuda .     for an NVIDIA GPU
FROM python:3.12-slim AS base
ENV XDG_CACHE_HOME=/data/cache XDG_DATA_HOME=/data/store PIP_NO_CACHE_DIR=1
RUN useradd --create-home --uid 1000 cosyserve && install -d -o cosyserve /data
COPY pyproject.toml hatch_build.py README.md LICENSE /src/
COPY cosyserve /src/cosyserve
VOLUME /data
EXPOSE 8000
# It asks over https if the container's command names a certificate, which need not be for this address.
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import ssl, urllib.request as web; s = 's' * (b'--ssl-' in open('/proc/1/cmdline', 'rb').read()); web.urlopen(f'http{s}://127.0.0.1:8000/health', context=ssl._create_unverified_context())"]
ENTRYPOINT ["cosyserve", "serve", "--host", "0.0.0.0"]

# torch's wheels bring CUDA's libraries. Triton compiles its launchers with gcc.
FROM base AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
ARG EXTRAS=ray,tensorrt
RUN pip install "/src[${EXTRAS}]"
USER cosyserve

# With TORCH_INDEX set to PyTorch's index of CPU builds, the image holds none of CUDA's libraries.
FROM base AS cpu
ARG TORCH_INDEX
ARG EXTRAS=ray
RUN if [ -n "$TORCH_INDEX" ]; then pip install --index-url "$TORCH_INDEX" torch; fi \
    && pip install "/src[${EXTRAS}]"
USER cosyserve
