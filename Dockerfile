# The server, with its browser. docs/guides/server.md says how to run it.
ARG BASE=docker.io/library/debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    ca-certificates chromium python3-venv tini \
    fonts-liberation fonts-noto-cjk fonts-noto-color-emoji fonts-noto-core \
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
COPY examples/server/healthy.sh /opt/profilelease/
HEALTHCHECK --timeout=2m CMD ["sh", "/opt/profilelease/healthy.sh"]
# The init reaps the browsers' orphans.
ENTRYPOINT ["tini", "--", "profilelease"]
CMD ["serve", "--host", "0.0.0.0"]
