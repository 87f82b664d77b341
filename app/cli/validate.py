from typing import Annotated

import typer

from stackelberg_app.cli.output import AsJson, SpecPath, print_facts, print_json, printable


def validate(
    spec: SpecPath,
    rows: Annotated[bool, typer.Option("--rows", help="Also print the rows as they were read.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check a spec and its data, and estimate the cost. Calls no model."""
    import asyncio

    from stackelberg_core.search.intake import fetch_files
    from stackelberg_core.search.preview import preview
    from stackelberg_core.search.spec import load_spec

    loaded = load_spec(spec)
    found, graph = asyncio.run(preview(loaded, fetch_files(loaded))), loaded.graph
    roles, most = {name: graph.role(name) for name in graph.order}, found.rollout * found.rollouts
    usd = min(most.usd, loaded.budget.usd or most.usd) if found.priced else None
    if as_json:
        counts = ("rows", "search_rows", "held_out_rows", "verdict_rows", "smallest_gain")
        estimate = {"rollouts": found.rollouts, "calls": round(most.calls), "tokens": round(most.tokens), "usd": usd}
        content = {name: getattr(found, name) for name in counts} | {
            "roles": roles,
            "moves": found.moves,
            "estimate": estimate,
        }
        return print_json(content | ({"data": found.data()} if rows else {}))
    for row in found.data() if rows else ():
        print(printable(row))
    repeats = found.rows - found.search_rows - found.held_out_rows
    money = "price unknown" if usd is None else f"${usd:,.2f}"
    clock = f", or {loaded.budget.minutes:g} minutes" if loaded.budget.minutes else ""
    facts = {
        "Rows": f"{found.rows:,}: {found.search_rows:,} to search on, {found.held_out_rows:,} held out"
        + f", {repeats:,} repeated" * bool(repeats),
        "Modules": ", ".join(f"{name} ({role})" for name, role in roles.items()),
        "Budget": f"about {most.calls:,.0f} calls, {most.tokens:,.0f} tokens and {money}{clock} (without demos)",
        "Verdict": f"up to {found.verdict_rows:,} rows, which can show a gain of about {found.smallest_gain:.2f}",
    }
    return print_facts(facts | ({"Adversary": "; ".join(found.moves)} if found.moves else {}))
