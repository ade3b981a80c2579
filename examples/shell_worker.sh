#!/bin/sh
# Places one order with curl, through the lease's gate.
#
# profilelease run shop-1 --task order-1042 -- examples/shell_worker.sh http://127.0.0.1:8000
set -eu
shop_url=$1

# curl has cookies of its own. Kept in the profile, they are in its snapshots too.
jar=$PROFILELEASE_USER_DATA_DIR/curl-cookies.txt
set -- curl --silent --show-error --fail --output /dev/null --cookie "$jar" --cookie-jar "$jar" \
    --socks5-hostname "${PROFILELEASE_PROXY_URL#socks5://}" --noproxy ""

if [ -z "$PROFILELEASE_RESUME" ]; then
    "$@" --data "item=Coffee beans" "$shop_url/cart"
    profilelease checkpoint cart-filled '{"items": 1}'
fi

profilelease step checkout --sensitive -- "$@" --data-urlencode "ref=$PROFILELEASE_TASK" "$shop_url/checkout"
