# One image for each service: docker build --build-arg SERVICE=oos-operator .

FROM python:3.13-slim AS dependencies
COPY requirements.lock /tmp/
# The lock also serves the `nodekeeper` command, whose own packages no service imports.
RUN python -m venv --without-pip /opt/venv \
 && pip --python /opt/venv install --quiet --no-cache-dir --require-hashes -r /tmp/requirements.lock \
 && pip --python /opt/venv uninstall --quiet --yes py-rattler rich pygments markdown-it-py mdurl
# The generated models and APIs are never imported, and their bytecode is 60 MB.
RUN cd /opt/venv/lib/python3.13/site-packages/kubernetes \
 && find client/api client/models aio/client/api aio/client/models -name '*.pyc' ! -name '__init__.*' -delete

FROM python:3.13-slim AS base
# A read-only root can't cache bytecode, and the base image ships none for the standard library.
RUN python -m compileall -q -x '/(test|idlelib|tkinter|site-packages)/' /usr/local/lib/python3.13
COPY --from=dependencies /opt/venv /opt/venv
# OpenSSL takes a key only from a file. The root is read-only, and an emptyDir would stop a drain.
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/app TMPDIR=/dev/shm
# Each TLS read shrinks a large buffer. In glibc's thread cache, the remnants fragment the heap.
ENV GLIBC_TUNABLES=glibc.malloc.tcache_count=0

# Only the package, without its tests, and a command named after the service.
FROM base AS source
ARG SERVICE
COPY libs/common/nodekeeper_common /out/app/nodekeeper_common
COPY services/${SERVICE} /service
RUN package=$(echo "$SERVICE" | tr - _) \
 && mv "/service/$package" /out/app/ \
 && mkdir -p /out/opt/venv/bin && cd /out/opt/venv/bin \
 && printf '#!/opt/venv/bin/python\nfrom %s.main import main\nmain()\n' "$package" >"$SERVICE" \
 && chmod +x "$SERVICE" && ln -s "$SERVICE" entrypoint \
 && python -m compileall -q -s /out -p / --invalidation-mode checked-hash /out/app \
 && chmod -R a+rX /out

# For Tilt, which copies edited files in. The service restarts when they change.
FROM base AS development
RUN pip --python /opt/venv install --quiet --no-cache-dir 'watchfiles>=1,<2'
COPY --from=source /out/opt /opt
COPY --from=source --chown=1001:1001 /out/app /app
USER 1001:1001
# The container's arguments belong to the service, so they go inside the command that is watched.
ENTRYPOINT ["sh", "-c", "exec watchfiles --filter=python --target-type=command --sigint-timeout=4 \"entrypoint $*\" /app", "sh"]

FROM base AS service
ARG SERVICE BUILD_DATE=unknown GIT_COMMIT=unknown
COPY --from=source /out /
ENV BUILD_DATE=$BUILD_DATE GIT_COMMIT=$GIT_COMMIT
LABEL org.opencontainers.image.title=$SERVICE \
      org.opencontainers.image.revision=$GIT_COMMIT \
      org.opencontainers.image.licenses=MIT
USER 1001:1001
ENTRYPOINT ["entrypoint"]
