import numpy as np
import pytest
from nim import Nim

from stackelberg_core.errors import UserError
from stackelberg_core.selfplay.boards import BOARDS
from stackelberg_core.selfplay.evaluators import draw, turned
from stackelberg_core.selfplay.playing import openings
from stackelberg_core.selfplay.puzzles import PUZZLES
from stackelberg_core.selfplay.rules import OVER, PythonRules


def has_line(stones, length):
    squares = np.lib.stride_tricks.sliding_window_view(np.pad(stones, length), (length, length))
    lines = squares[:, :, 0], squares[:, :, :, 0], squares.diagonal(0, 2, 3), squares[..., ::-1].diagonal(0, 2, 3)
    return any(line.all(-1).any() for line in lines)


def test_tic_tac_toe_has_its_known_number_of_games():
    rules, ended = BOARDS["tic_tac_toe"], []
    states = rules.start(1)
    while len(states):
        look = rules.look(states)
        ended += look.payoffs[look.mover == OVER, 0].tolist()
        parents, actions = look.legal.nonzero()
        states = rules.advance(states[parents], np.ascontiguousarray(actions))
    assert [ended.count(result) for result in (1, 0, -1)] == [131_184, 46_080, 77_904]


def test_connect_four_agrees_with_a_plain_board():
    rules, rng = BOARDS["connect_four"], np.random.default_rng(0)
    for _ in range(40):
        state, board, turn = rules.start(1), np.zeros((2, 6, 7), bool), 0
        while (look := rules.look(state)).mover[0] != OVER:
            assert not has_line(board[1 - turn], 4)
            assert (look.mover[0], look.legal[0].tolist()) == (turn, (~board.any(0)[0]).tolist())
            assert (rules.observe(state)[0] == board[[turn, 1 - turn]]).all()
            state = rules.advance(state, column := draw(look.legal, rng))
            board[turn, 5 - board[:, :, column].sum(), column], turn = True, 1 - turn
        assert look.payoffs[0, 1 - turn] == -look.payoffs[0, turn] == has_line(board[1 - turn], 4)


@pytest.mark.parametrize("name", BOARDS)
def test_a_turned_move_on_a_turned_board_gives_the_turned_result(name):
    rules, moves = BOARDS[name], [0, 1, 5, 3]
    for cells, actions in zip(*rules.permutations(), strict=True):
        mirrored = rules.after([actions.tolist().index(move) for move in moves])
        assert (turned(rules.observe(rules.after(moves)), cells[None]) == rules.observe(mirrored)).all()


def test_openings_vary_and_never_end_the_game():
    rules = BOARDS["tic_tac_toe"]
    states = openings(rules, 500, 9, np.random.default_rng(0))
    assert (rules.look(states).mover != OVER).all()
    assert set(states[:, 2]) == set(range(9))


@pytest.mark.parametrize(
    ("moves", "message"), [([4, 4], "Move 2 is 4"), ([-1], "Move 1"), ([0, 3, 1, 4, 2], "is over")]
)
def test_impossible_moves_are_named(moves, message):
    with pytest.raises(UserError, match=message):
        BOARDS["tic_tac_toe"].after(moves)


@pytest.mark.parametrize(
    "flaw",
    [
        {"mover": lambda _: 2},
        {"legal_actions": lambda _: [3]},
        {"legal_actions": lambda _: [], "payoffs": lambda _: (5, -5)},
    ],
)
def test_a_faulty_game_is_refused_before_the_search_trusts_it(flaw):
    rules = PythonRules(type("Faulty", (Nim,), flaw))
    with pytest.raises(UserError, match="Faulty"):
        rules.look(rules.start(1))


def test_sudokus_have_one_solution_and_no_split_shares_one():
    sudoku, seen = PUZZLES["sudoku"], []
    assert len(sudoku.solutions) == 288
    for split in ("train", "val", "test"):
        grids, solutions = sudoku.draw(1500, split, np.random.default_rng(0))
        fitting = ((grids[:, None] == sudoku.solutions) | (grids[:, None] == 0)).all(2)
        assert (fitting.sum(1) == 1).all()
        assert (sudoku.solutions[fitting.argmax(1)] == solutions).all()
        seen.append({*map(bytes, solutions)})
    assert len(set.union(*seen)) == sum(map(len, seen))


def test_a_mazes_solution_is_what_is_left_once_dead_ends_are_filled():
    grids, solutions = PUZZLES["maze"].draw(30, "test", np.random.default_rng(0))
    for grid, solution in zip(grids, solutions, strict=True):
        doors = {
            room: {room + step for bit, step in enumerate((-7, 1, 7, -1)) if grid[room] >> bit & 1}
            for room in range(49)
        }
        assert sum(map(len, doors.values())) == 2 * 48
        left = set(doors)
        while ends := {room for room in left if grid[room] < 16 and len(doors[room] & left) < 2}:
            left -= ends
        assert left == set(solution.nonzero()[0])
