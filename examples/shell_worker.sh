#!/bin/sh
# Places one order with curl, through the lease's gate.
#
# profilelease run shop-1 --task order-1042 -- examples/shell_worker.sh http://127.0.0.1:8000
set -eu

shop() {
    # curl has cookies of its own. Kept in the profile, they are in its snapshots too.
    jar=$PROFILELEASE_USER_DATA_DIR/curl-cookies.txt
    curl --silent --show-error --fail --cookie "$jar" --cookie-jar "$jar" \
        --socks5-hostname "${PROFILELEASE_PROXY_URL#socks5://}" --noproxy "" "$@"
}

# `once` runs this script again for each of its parts.
case $1 in
pay)
    shop --data-urlencode "ref=$PROFILELEASE_TASK" "$SHOP_URL/checkout"
    ;;
check) # 0 for yes, 1 for no, and 2 if it cannot tell, since a guest sees no order either
    orders=$(shop "$SHOP_URL/orders" | grep "Logged in as") || exit 2
    printf %s "$orders" | grep --quiet --fixed-strings "<td>$PROFILELEASE_TASK<"
    ;;
*)
    export SHOP_URL="$1"
    if [ -z "$PROFILELEASE_RESUME" ]; then
        shop --data "item=Coffee beans" "$SHOP_URL/cart"
        profilelease checkpoint cart-filled '{"items": 1}'
    fi
    profilelease once checkout --within 2 --check "'$0' check" -- "$0" pay
    ;;
esac
