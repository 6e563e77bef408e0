import argparse

import pytest

from faultfs.cli.options import add_shared, read_shared
from faultfs.errors import UsageError
from faultfs.report.schema import Shard

FAULTS = ("kill", "power", "eio")


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse(line):
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_shared(parser, FAULTS, "")
    return read_shared(parser.parse_args(line.split()), FAULTS)


def test_names_come_in_one_order_however_they_are_typed():
    assert parse("--fault EIO,kill --fault eio").faults == ("kill", "eio")
    assert parse("--fault all").faults == FAULTS
    assert parse("").models == ()


def test_the_seed_is_fixed_unless_a_fresh_one_is_asked_for():
    assert parse("").seed == 0
    assert len({parse("--seed random").seed for _ in range(3)}) > 1


def test_shards_share_out_the_work_with_no_overlap():
    shards = [parse(f"--shard {index}/3").run.shard for index in (1, 2, 3)]
    assert shards[0] == Shard(1, 3)
    assert all(sum(shard.takes(n) for shard in shards) == 1 for n in range(-5, 20))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--fault pwer", "Choose from kill, power, eio"),
        ("--model zfs", "no model 'zfs'"),
        ("--time 0", "above 0"),
        ("--time nan", "above 0"),
        ("--workers 0", "from 1 to"),
        ("--seed x", "not a number"),
        ("--shard 0/2", "such as 1/4"),
        ("--shard 3/2", "such as 1/4"),
        ("--shard 1/2 --seed random", "share a seed"),
        ("--scheduler=", "empty"),
        ("--baseline absent.json", "Cannot read the report"),
        (f"--out {__file__}/out", "not a folder"),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(line, message, tmp_path):
    with pytest.raises((UsageError, argparse.ArgumentError), match=message):
        parse(line)
    assert not list(tmp_path.iterdir())
