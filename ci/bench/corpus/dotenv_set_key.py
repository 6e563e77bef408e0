"""Change one key of a .env file with python-dotenv. The other key must stay."""

import dotenv


def setup(root):
    (root / ".env").write_text("HOST=a\nPORT=1\n")


def workload(root, ack):
    dotenv.set_key(root / ".env", "PORT", "2")


def check(root, acked):
    assert dotenv.dotenv_values(root / ".env")["HOST"] == "a"
