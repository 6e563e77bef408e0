#!/bin/sh
server='redis-server --bind 127.0.0.1 --port {port} --save "" --appendonly yes --appendfsync $FSYNC'
redis="faultfs serve --ready-log 'Ready to accept' --stop KILL '$server' -- redis-cli -p {port}"

faultfs run "$@" --param FSYNC=always,no \
    --setup "$redis ping" \
    --workload "printf 'set apple ripe\nset pear ripe\n' | $redis" \
    --read "yes | redis-check-aof --fix appendonlydir/*.manifest >&2; $redis mget apple pear"
