# The server, with its browser. docs/guides/server.md says how to run it.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    ca-certificates chromium fonts-liberation python3-venv tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home profilelease \
 && install -d -o profilelease -g profilelease -m 700 /var/lib/profilelease \
 && python3 -m venv /opt/profilelease

COPY pyproject.toml requirements.txt README.md LICENSE /tmp/source/
COPY src /tmp/source/src
RUN /opt/profilelease/bin/pip install --no-cache-dir --constraint /tmp/source/requirements.txt \
    '/tmp/source[web,postgres,s3]' \
 && rm -rf /tmp/source

ENV PATH=/opt/profilelease/bin:$PATH PROFILELEASE_HOME=/var/lib/profilelease
USER 10001:10001
VOLUME /var/lib/profilelease
EXPOSE 8470
HEALTHCHECK CMD ["python3", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8470/healthz')"]
# The init reaps the browsers' orphans.
ENTRYPOINT ["tini", "--", "profilelease"]
CMD ["serve", "--host", "0.0.0.0"]
