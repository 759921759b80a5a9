# The context is put together by test_compose.py: the sandbox's programs and its source.
FROM localhost/nodekeeper/base:test
COPY cache /cache
COPY app /app
ENV XDG_CACHE_HOME=/cache
ENTRYPOINT ["python", "/app/serve.py"]
