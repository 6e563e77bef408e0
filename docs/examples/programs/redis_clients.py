import re
from concurrent.futures import ThreadPoolExecutor

import faultfs
from faultfs import checks

HISTORIES = {"a": ["1", "2", "3"], "b": ["4", "5", "6"]}
CLI = "redis-cli -e -p {port}"
server = faultfs.Server(
    "redis-server --bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always",
    ready=re.compile("Ready to accept"),
)


def workload(root, ack):
    def client(name):
        for item in HISTORIES[name]:
            server.run(f"{CLI} rpush {name} {item}")
            ack(name)

    with server, ThreadPoolExecutor() as pool:
        pool.map(client, HISTORIES)


def lists(root):
    with server:
        return {name: server.run(f"{CLI} lrange {name} 0 -1").split() for name in HISTORIES}


check = checks.prefix_per_client(lists, HISTORIES)
