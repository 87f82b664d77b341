from pathlib import Path
from typing import Annotated, Literal

import typer

from stackelberg_app.cli.output import AsJson, print_facts, print_json
from stackelberg_core.errors import UserError


def solve(
    game: Annotated[Path, typer.Argument(help='{"leader": [[…]], "follower": [[…]]} as JSON, or a Gambit .nfg file.')],
    pure: Annotated[bool, typer.Option("--pure", help="Commit to one strategy, not a mixture.")] = False,
    ties: Annotated[
        Literal["strong", "weak"] | None, typer.Option(help="Ties go the leader's way (the default), or against it.")
    ] = None,
    margin: Annotated[
        float | None, typer.Option(help="Guard against any response less than this short of the follower's best.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="Give up after this long.")] = 600,
    as_json: AsJson = False,
) -> None:
    """Find the leader's best commitment in a game."""
    from stackelberg_core.game import solving
    from stackelberg_core.game.chain import Game
    from stackelberg_core.game.files import read_game

    rule, read = solving.tie_rule(ties, margin), read_game(game)
    if isinstance(read, Game):
        path = rule.find_equilibrium(read)
        first, *responses = path.strategies
        value, commitment = path.value, [float(row == first) for row in range(len(read.payoffs))]
        values = [float(own[path.strategies]) for own in read.own.values()]
        shortfalls, margin = list(map(float, rule.shortfalls(read, path.strategies)[1:])), rule.margin
    else:
        try:
            found = solving.solve(**vars(read), pure=pure, ties=ties, margin=margin, seconds=seconds)
        except UserError as error:
            raise UserError(f"{game}: {error}") from None
        value, commitment, responses = found.value, found.commitment.tolist(), list(found.responses)
        values, shortfalls, margin = list(found.follower_values), list(found.shortfalls), found.margin
    if as_json:
        answer = {"value": value, "commitment": commitment, "response": responses[0], "responses": responses}
        return print_json(answer | {"follower_values": values, "shortfalls": shortfalls, "margin": margin})
    facts = {
        "Value": f"{value:.9g}",
        "Commitment": ", ".join(f"row {row}: {share:.9g}" for row, share in enumerate(commitment) if share),
        "Response": ", ".join(f"column {c} (worth {v:.9g} to it)" for c, v in zip(responses, values, strict=True)),
        "Check": f"no other response gains a follower more than {max(shortfalls):.3g}",
    }
    return print_facts(facts | ({"Margin": f"{margin:.3g}"} if margin else {}))
