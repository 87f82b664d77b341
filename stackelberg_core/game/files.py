"""Reads a game from JSON or from Gambit's `.nfg` format."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stackelberg_core.errors import UserError, did_you_mean
from stackelberg_core.game.bimatrix import MAX_CELLS, checked
from stackelberg_core.game.chain import Floats, Game

MAX_FILE_BYTES, MAX_PLAYERS = 2**28, 16
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*+"|[{}"]|[^\s,{}"]+', re.DOTALL)


@dataclass(frozen=True)
class TwoPlayers:
    leader: Floats
    follower: Floats
    probabilities: Floats | None = None


def read_game(path: Path) -> TwoPlayers | Game:
    """A chain of more than two players is a `Game`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"the file is over the limit of {MAX_FILE_BYTES // 2**20} MiB.")
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content), "replace").lstrip()  # labels are never used
        is_gambit = text[:3].upper() in ("NFG", "EFG") or path.suffix.lower() == ".nfg"
        return _from_payoffs(_parse_gambit(text)) if is_gambit else _from_json(json.loads(text, parse_int=float))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply.") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _fields(given: Any, needed: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Any]:
    fields = {key.strip().lower(): value for key, value in given.items()} if isinstance(given, dict) else {}
    for key in fields.keys() - {*needed, *optional}:
        raise UserError(f"unknown key {key!r}. {did_you_mean(key, [*needed, *optional])}")
    if not fields.keys() >= set(needed) or len(fields) != len(given):
        raise UserError(f"expected an object that has each of these keys once: {', '.join(needed)}.")
    return fields


def _listed(given: Any, name: str) -> list[Any]:
    if not isinstance(given, list) or not given:
        raise UserError(f"{name} must be a list, and not an empty one.")
    return given


def _from_json(given: Any) -> TwoPlayers | Game:
    keys = {key.strip().lower() for key in given} if isinstance(given, dict) else set()
    if "players" in keys:
        players = _listed(_fields(given, ("players",))["players"], "players")
        return _from_payoffs([checked(payoffs, f"players[{number}]") for number, payoffs in enumerate(players)])
    if "types" not in keys:
        fields = _fields(given, ("leader", "follower"))
        return TwoPlayers(checked(fields["leader"], "leader"), checked(fields["follower"], "follower"))
    fields = _fields(given, ("types",), ("leader",))
    needed = ("probability", "follower") if "leader" in fields else ("probability", "follower", "leader")
    types = [fields | _fields(kind, needed, ("leader",)) for kind in _listed(fields["types"], "types")]
    return TwoPlayers(*(checked([kind[key] for kind in types], key) for key in ("leader", "follower", "probability")))


def _from_payoffs(payoffs: list[Floats]) -> TwoPlayers | Game:
    if not 2 <= len(payoffs) <= MAX_PLAYERS:
        raise UserError(f"a game needs 2 to {MAX_PLAYERS} players, and this has {len(payoffs)}.")
    if any(own.shape != payoffs[0].shape or own.ndim != len(payoffs) for own in payoffs):
        raise UserError(f"each of the {len(payoffs)} players needs payoffs of one shape, with an axis for each player.")
    if len(payoffs) == 2:
        return TwoPlayers(*payoffs)
    names = tuple(f"player {number}" for number in range(len(payoffs)))
    return Game(names, payoffs[0], dict(zip(names[1:], payoffs[1:], strict=True)))


def _parse_gambit(text: str) -> list[Floats]:
    """Each player's payoffs, from a list of payoffs or of outcomes."""
    tokens = (found[0] for found in _TOKEN.finditer(text))
    if [next(tokens, "").upper() for _ in range(3)] not in (["NFG", "1", "R"], ["NFG", "1", "D"]):
        raise UserError("a Gambit file must start with NFG 1 R. Export the game in strategic form.")
    match _group(tokens, depth=0):
        case [str(), list() as players, list() as strategies, *body] if 0 < len(players) == len(strategies):
            sizes = [len(own) if isinstance(own, list) else _count(own) for own in strategies]
        case _:
            raise UserError("after NFG 1 R come a title, the { players } and each one's { strategies }.")
    if not 0 < (cells := math.prod(sizes)) <= MAX_CELLS or len(sizes) > MAX_PLAYERS:
        raise UserError(f"the game is empty, or over the limit of {MAX_CELLS:,} cells or {MAX_PLAYERS} players.")
    body = body[1:] if body and isinstance(body[0], str) and body[0].startswith('"') else body
    if body and isinstance(body[0], list):
        if any(not isinstance(outcome, list) or len(outcome) != 1 + len(sizes) for outcome in body[0]):
            raise UserError(f"each outcome needs a label and {len(sizes)} payoffs.")
        outcomes = np.array([[0.0] * len(sizes), *(list(map(_number, outcome[1:])) for outcome in body[0])])
        if max(chosen := list(map(_count, body[1:])), default=0) >= len(outcomes):
            raise UserError(f"outcome {max(chosen)} is used, and only {len(outcomes) - 1} are listed.")
        flat, wanted, kind = outcomes[chosen].ravel(), cells, "outcomes"
        given = len(chosen)
    else:
        flat, wanted, kind = np.array(list(map(_number, body))), cells * len(sizes), "payoffs"
        given = len(flat)
    if given != wanted:
        raise UserError(f"these strategies need {wanted:,} {kind}, and there are {given:,}.")
    # The first player's strategy changes fastest.
    payoffs = flat.reshape(len(sizes), *sizes, order="F")
    return [checked(own, f"player {number}'s payoff") for number, own in enumerate(payoffs, 1)]


def _group(tokens: Iterator[str], depth: int) -> list[Any]:
    items: list[Any] = []
    for token in tokens:
        if token == '"' or (token == "}" and not depth) or (token == "{" and depth == 2):
            raise UserError(f"there is a stray {token}.")
        if token == "}":
            return items
        items.append(_group(tokens, depth + 1) if token == "{" else token)
    if depth:
        raise UserError("a { is never closed.")
    return items


def _number(token: Any) -> float:
    try:
        above, _, below = token.partition("/")
        return float(above) / float(below or 1)
    except (ValueError, ZeroDivisionError, AttributeError):
        raise UserError(f"{token!r:.40} is not a number.") from None


def _count(token: Any) -> int:
    if not isinstance(token, str) or not token.isdecimal() or len(token) > 18:
        raise UserError(f"{token!r:.40} is not a whole number.")
    return int(token)
