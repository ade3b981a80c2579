# DOMAIN=browsers.example.com docker compose up --detach --build
services:
  server:
    build: ../..
    command: serve --host 0.0.0.0 --url https://${DOMAIN:?Set DOMAIN to the name of this server}
    hostname: profilelease # the same after each rebuild, as Chromium's locks name it
    volumes:
      - home:/var/lib/profilelease
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      - seccomp=unconfined # Docker's own filter forbids the namespaces that Chromium's sandbox needs
    stop_grace_period: 2m
    restart: unless-stopped

  caddy:
    image: docker.io/library/caddy:2
    environment:
      DOMAIN: ${DOMAIN}
      UPSTREAM: server:8470
    ports: ["80:80", "443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    restart: unless-stopped

volumes:
  home:
  certificates:
