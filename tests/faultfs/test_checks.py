import json
import pickle

import pytest

from faultfs import UsageError, checks


def mismatch(check, root, acked):
    with pytest.raises(checks.Mismatch) as caught:
        check(root, acked)
    return caught.value.expected, caught.value.recovered


def test_old_version_is_allowed_only_until_the_new_one_is_acknowledged(tmp_path):
    check = checks.old_or_new("f", "old\r\n", "new")
    (tmp_path / "f").write_bytes(b"old\r\n")
    check(tmp_path, [])
    assert mismatch(check, tmp_path, ["saved"]) == ("'new'", r"'old\r\n'")
    (tmp_path / "f").write_bytes(b"new")
    check(tmp_path, [])
    check(tmp_path, ["saved", "closed"])


def test_torn_file_is_neither_version(tmp_path):
    (tmp_path / "f").write_bytes(b"ne\xa5")
    assert mismatch(checks.old_or_new("f", b"old", b"new"), tmp_path, []) == (
        "b'old' or b'new'",
        r"b'ne\xa5'",
    )
    assert mismatch(checks.old_or_new("f", "old", "new"), tmp_path, [])[1] == r"'ne\udca5'"


def test_none_stands_for_a_missing_file(tmp_path):
    check = checks.old_or_new("f", None, "one", "two")
    check(tmp_path, [])
    assert mismatch(check, tmp_path, [1]) == ("'one' or 'two'", "None")


def test_error_of_the_loader_is_shown_as_what_was_recovered(tmp_path):
    check = checks.old_or_new(lambda root: json.loads(""), {"a": 1}, {"a": 2})
    expected, recovered = mismatch(check, tmp_path, [])
    assert expected == "{'a': 1} or {'a': 2}"
    assert recovered.startswith("JSONDecodeError: Expecting value")


def test_long_values_keep_both_ends(tmp_path):
    check = checks.old_or_new(lambda root: "a" + "x" * 10**6 + "z", "old", "new")
    recovered = mismatch(check, tmp_path, [])[1]
    assert len(recovered) < 500
    assert (recovered[:2], recovered[-2:]) == ("'a", "z'")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: checks.old_or_new("/etc/f", "a", "b"), "absolute"),
        (lambda: checks.old_or_new("f", {"a": 1}, {"a": 2}), "pass a function"),
        (lambda: checks.right_or_missing(lambda root, key: None, {}), "never fail"),
    ],
)
def test_check_that_could_not_work_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_acknowledged_items_must_survive_in_any_order(tmp_path):
    check = checks.acked_survive(lambda root: iter([("b", 2), "extra", "a", b"\xa5"]))
    check(tmp_path, ["a", ["b", 2]])
    expected, recovered = mismatch(check, tmp_path, ["a", "c"])
    assert expected == "at least ['a', 'c']"
    assert recovered.endswith("without ['c']")


def test_repeated_item_must_survive_twice_except_in_a_set(tmp_path):
    checks.acked_survive(lambda root: {"a"})(tmp_path, ["a", "a"])
    assert mismatch(checks.acked_survive(lambda root: ["a"]), tmp_path, ["a", "a"])


@pytest.mark.parametrize(
    ("state", "acks", "good"),
    [([], 0, True), ([1, 2], 1, True), ([1], 2, False), ([1, 3], 0, False), ([1, 2, 3], 5, True)],
)
def test_state_must_be_a_prefix_that_holds_what_was_acknowledged(tmp_path, state, acks, good):
    check = checks.prefix_of(lambda root: state, iter([1, 2, 3]))
    if good:
        check(tmp_path, [0] * acks)
    else:
        assert mismatch(check, tmp_path, [0] * acks)[1] == repr(state)


def test_prefix_can_be_folded_into_a_state(tmp_path):
    check = checks.prefix_of(lambda root: {"a": 1}, [("a", 1), ("a", 2)], dict)
    check(tmp_path, [0])
    assert mismatch(check, tmp_path, [0, 1]) == ("{'a': 2}", "{'a': 1}")


def test_cache_may_miss_but_not_lie(tmp_path):
    check = checks.right_or_missing(lambda root, key: (root / key).read_text(), {"k": "value"})
    check(tmp_path, ["k"])
    (tmp_path / "k").write_text("value")
    check(tmp_path, [])
    (tmp_path / "k").write_text("")
    assert mismatch(check, tmp_path, []) == ("'k': 'value', or a miss", "'k': ''")


def test_mismatch_travels_between_processes():
    copy = pickle.loads(pickle.dumps(checks.Mismatch("a", "b")))
    assert str(copy) == "expected a, recovered b"


@pytest.mark.parametrize(
    ("found", "acked", "passes"),
    [
        ({}, [], True),
        ({"a": [1, 2], 7: [3]}, [7, "a"], True),
        ({7: [3, 4]}, [7, 7], True),
        ({"a": [1], 7: [3, 4]}, ["a", 7, "a"], False),
        ({"a": [2]}, [], False),
        ({"a": [1, 1]}, ["a"], False),
        ({"a": [1]}, [7], False),
        ({"stranger": []}, [], False),
        ([], [], False),
        ({"a": [1, 2]}, checks.Finished(["a", "a"]), False),
    ],
)
def test_each_client_is_held_to_its_own_history(tmp_path, found, acked, passes):
    check = checks.prefix_per_client(lambda root: found, {"a": [1, 2], 7: [3, 4]})
    if passes:
        assert check(tmp_path, acked) is None
    else:
        with pytest.raises(checks.Mismatch):
            check(tmp_path, acked)


@pytest.mark.parametrize("acked", [[["a", 1]], ["a", "a"]])
def test_acknowledgement_that_fits_no_step_of_a_client_is_refused(tmp_path, acked):
    with pytest.raises(UsageError, match=r"one ack\(client\) for each step"):
        checks.prefix_per_client(lambda root: {}, {"a": [1]})(tmp_path, acked)
