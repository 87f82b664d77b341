import json

import pytest

LEADER, FOLLOWER = [[2, 4], [1, 3]], [[1, 0], [0, 1]]
HEADER = 'NFG 1 R "A \\"title\\" { here" { "Lead" "Follow" }'


@pytest.fixture
def solve(cli, tmp_path):
    def run(game, *options, status=0, encoding="utf-8"):
        (tmp_path / "game").write_text(game if isinstance(game, str) else json.dumps(game), encoding=encoding)
        return cli("solve", "game", *options, status=status)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "game",
    [
        {"leader": LEADER, "Follower ": FOLLOWER},
        {"players": [LEADER, FOLLOWER]},
        {"leader": LEADER, "types": [{"probability": 0.5, "follower": FOLLOWER}] * 2},
        HEADER + " { 2 2 }\r\n2 1 1 0 8/2 0 3.0 1",
        HEADER + ' { { "a" "b" } { "c" "d" } } "note" { { "" 3, 1 } { "" 2, 1 } { "x" 1, 0 } { "" 4 0 } } 2 3 4 1',
    ],
)
def test_each_spelling_of_one_game(solve, game, encoding):
    found = solve(game, "--json", encoding=encoding)
    assert (found["value"], found["commitment"], found["response"], found["shortfalls"][0]) == (3.5, [0.5, 0.5], 1, 0)


def test_options(solve):
    game = {"leader": LEADER, "follower": FOLLOWER}
    assert solve(game, "--pure", "--json")["value"] == 3
    assert "row 0: 0.4, row 1: 0.6" in solve(game, "--margin", "0.2")
    assert solve(game, "--ties", "weak", "--json")["margin"] > 0
    assert "needs weak ties" in solve(game, "--margin", "1", "--ties", "strong", status=2)


def test_a_chain_of_three(solve):
    found = solve('NFG 1 R "" { "a" "b" "c" } { 2 1 2 } 9 0 0  5 0 1  1 0 1  0 0 0', "--json")
    assert (found["value"], found["commitment"], found["responses"]) == (5, [0, 1], [0, 0])


@pytest.mark.parametrize(
    ("game", "message"),
    [
        ('{"leader": [[1, NaN]], "follower": [[1, 2]]}', "leader[0][1] is nan"),
        ('{"leader": [[1, 2]], "follower": [[1, 1e999]]}', "follower[0][1] is inf"),
        ({"leader": [[1, 2], [3]], "follower": FOLLOWER}, "leader is ragged"),
        ({"leader": [[1, None]], "follower": [[1, 2]]}, "not a number"),
        ({"leader": [[1, 2]], "follower": FOLLOWER}, "leader is 1 × 2 and follower is 2 × 2"),
        ({"leader": [1], "follower": [1]}, "must be a matrix"),
        ({"leader": [[]], "follower": [[]]}, "empty"),
        ({"leader": LEADER, "folower": FOLLOWER}, "Did you mean 'follower'"),
        ({"leader": LEADER, "types": [{"probability": 0.5, "follower": FOLLOWER}]}, "sum to 1"),
        ({"leader": [[0] * 200] * 30, "types": [{"probability": 0.5, "follower": [[0] * 200] * 30}] * 2}, "limit"),
        ("[1, 2", "line 1: not valid JSON"),
        ("3", "expected an object"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        (HEADER + " { 100000 100000 } 1 2", "over the limit"),
        (HEADER + " { 2 2 } 1 2 3", "need 8 payoffs, and there are 3"),
        (HEADER + ' { 1 1 } { { "" 1 2 } } 2', "only 1 are listed"),
        (HEADER + " { 1 1 } 1/0 2", "'1/0' is not a number"),
        ('EFG 2 R "tree"', "strategic form"),
    ],
)
def test_refusals(solve, game, message):
    assert message in solve(game, status=2)
