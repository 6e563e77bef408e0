url=http://127.0.0.1
server="etcd --data-dir data --listen-client-urls $url:{port} --advertise-client-urls $url:{port} \
    --listen-peer-urls $url:{port2} --heartbeat-interval 10 --election-timeout 50"
ctl="etcdctl --endpoints $url:{port}"
etcd="faultfs serve --ready '$ctl endpoint health' --stop KILL '$server' --"

faultfs run "$@" --model ext4 \
    --setup "$etcd $ctl put fruit none" \
    --workload "$etcd sh -c '$ctl put fruit apple && $ctl put fruit pear'" \
    --read "$etcd $ctl get fruit"
