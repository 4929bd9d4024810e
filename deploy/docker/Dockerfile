# From the repository's root: docker build -f deploy/docker/Dockerfile -t relay .
FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY relay relay
RUN python -m venv /opt/relay \
    && /opt/relay/bin/pip install --no-cache-dir --constraint requirements.lock '.[cluster]'

FROM python:3.14-slim
RUN useradd --uid 10001 --no-create-home relay && install -d -m 700 -o relay -g relay /var/lib/relay
COPY --from=build /opt/relay /opt/relay
ENV PATH=/opt/relay/bin:$PATH \
    RELAY_DATA_DIR=/var/lib/relay \
    RELAY_LISTEN=0.0.0.0:8765 \
    RELAY_METRICS_LISTEN=0.0.0.0:9765
USER 10001
VOLUME /var/lib/relay
EXPOSE 8765 9765
# Uses the metrics address, which never has TLS.
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9765/readyz', timeout=5)"]
ENTRYPOINT ["relay"]
CMD ["serve"]
