import os

from stackelberg_app.cli.output import AsJson, Specs, print_facts, print_json
from stackelberg_core.errors import UserError


def deploy(specs: Specs = None, as_json: AsJson = False) -> None:
    """Deploy the flows to the Prefect server at PREFECT_API_URL."""
    import asyncio

    from stackelberg_app import deploying
    from stackelberg_app.prefect_server import check_server
    from stackelberg_core.store.home import Home

    if not os.environ.get("PREFECT_API_URL"):
        raise UserError("Set PREFECT_API_URL to your Prefect server, or start one with `stackelberg ui`.")
    plans = deploying.planned(specs or [], Home.at())
    check_server()
    names = asyncio.run(deploying.deploy(plans))
    if as_json:
        return print_json({"deployments": names, "pool": deploying.POOL})
    return print_facts({"Deployments": ", ".join(names), "Next": f"prefect worker start --pool {deploying.POOL}"})
