# From the root of a checkout:  docker build -f deploy/containers/Dockerfile -t itt-collector .
FROM python:3.12-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY . /source
RUN python -m venv /opt/itt-collector && /opt/itt-collector/bin/pip install --no-cache-dir /source

FROM python:3.12-slim-bookworm
COPY --from=build /opt/itt-collector /opt/itt-collector
# For an init container to copy. They load in any image with glibc 2.28 or later.
COPY --from=build /opt/itt-collector/lib/python3.12/site-packages/collector/agent.so \
    /opt/itt-collector/lib/python3.12/site-packages/collector/itt_jit_profiler.so \
    /usr/local/lib/itt-collector/
ENV PATH=/opt/itt-collector/bin:$PATH
# Run it as its targets' user, or as root with DAC_OVERRIDE, FOWNER and SYS_PTRACE for all users.
USER 65532:65532
EXPOSE 10770
ENTRYPOINT ["itt-collector"]
CMD ["serve"]
