from importlib import import_module

from stateful.ageing import aged_store
from stateful.observation import holds, read_raw
from stateful.thresholds import around, numbers_in
from swiftstore import Settings, StoreReader

NEW_CODE = """
from struct import Struct
_SPILL_BLOCKS = 77
_COUNT = Struct("<H")
def is_long(body):
    return len(body) > 3 * 2**12
"""


def test_a_new_constant_literal_or_field_is_found(tmp_path, monkeypatch):
    (tmp_path / "new_store_code.py").write_text(NEW_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    found = set(numbers_in(import_module("new_store_code")))
    assert {77, 77 * 4096, 2**15, 2**16, 3 * 2**12} <= found


def test_both_sides_of_the_longest_run_are_drawn():
    assert around(2**20, 2**20) == [2**20 - 1, 2**20, 2**20 + 1]


def test_an_aged_store_is_sound_and_just_short_of_its_power_of_two():
    store = aged_store(Settings(checkpoint_size=2**16), bytes(16), 32, 9, bytes)
    with StoreReader(store.disk.copy()) as reader:
        assert holds(read_raw(reader), store.version)
        assert not reader.verify()
        assert reader.header.generation == reader.last_commit == 2**32 - 2
        assert len(reader.counts()) == 9
