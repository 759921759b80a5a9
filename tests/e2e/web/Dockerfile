FROM python:3.13-slim
COPY web.py /
USER 1001
CMD ["python", "-u", "/web.py"]
