# The image's health check: a browser has started in this container, and the server answers.
set -e
port=${1:-8470}
proof=${2:-/dev/shm/browser-has-started} # a container's /dev/shm is empty at each start

if [ ! -e "$proof" ]; then
    checks=$(profilelease doctor) || true # a webhook that is down is no reason to replace the server
    echo "$checks"
    echo "$checks" | grep -q '^launch  *ok '
    touch "$proof"
fi
no_proxy='*' python3 -c "import urllib.request as u; u.urlopen('http://127.0.0.1:$port/healthz', timeout=30)"
