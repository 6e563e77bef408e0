import json

OLD = {"theme": "light"}
NEW = {"theme": "dark"}


def save(path, settings):
    with open(path, "w") as file:
        json.dump(settings, file)


def setup(root):
    save(root / "settings.json", OLD)


def workload(root, ack):
    save(root / "settings.json", NEW)
    ack("saved")


def read(root):
    return json.loads((root / "settings.json").read_text())
