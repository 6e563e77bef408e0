import json
import os

OLD = {"theme": "light"}
NEW = {"theme": "dark"}


def save(path, settings):
    draft = path.with_suffix(".tmp")
    with open(draft, "w") as file:
        json.dump(settings, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


def setup(root):
    save(root / "settings.json", OLD)


def workload(root, ack):
    save(root / "settings.json", NEW)
    ack("saved")


def read(root):
    return json.loads((root / "settings.json").read_text())
