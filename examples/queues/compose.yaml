# ORDER=1042 docker compose run --rm order
services:
  order:
    image: shop-worker # yours, with Chromium, Playwright, profilelease and order.py
    command: profilelease run --tag buyers --task order-${ORDER} --wait 600 -- python order.py
    environment:
      PROFILELEASE_HOME: /var/lib/profilelease
    volumes:
      - profiles:/var/lib/profilelease
    init: true # reaps the browser's orphans
    stop_grace_period: 1m

volumes:
  profiles:
