import logging
from typing import TYPE_CHECKING, Annotated

import typer

from stackelberg_app.cli.output import AsJson, print_facts, print_json, print_table

if TYPE_CHECKING:
    from stackelberg_core.steering.exports import Findings


def steer(
    experiment: Annotated[str, typer.Argument(help="A YAML file, or an s3:// address.")],
    out: Annotated[str | None, typer.Option(help="The folder for the exports. The default is the run's own.")] = None,
    as_json: AsJson = False,
) -> None:
    """Sweep activation steering over concepts and intensities. Run again, it resumes. Exits with 1 if rows failed."""
    import asyncio

    from stackelberg_app.cli.progress import progress_bar
    from stackelberg_app.prefect_server import prefect_server
    from stackelberg_core.models.in_process import warm_up
    from stackelberg_core.steering.exports import export
    from stackelberg_core.steering.sweep import Sweep

    sweep = Sweep.from_file(experiment)
    if sweep.waves_left():
        with progress_bar(), prefect_server(sweep.home, lambda: warm_up(sweep.experiment.first_model)):
            from stackelberg_flows import steer as flow

            findings = asyncio.run(flow.steer(experiment, out, str(sweep.home.root)))
    else:
        findings = export(sweep, out)
    if as_json:
        print_json(findings.model_dump())
    else:
        _print(findings)
    if len(errors := sweep.results()["error"].drop_nulls()):
        logging.getLogger("stackelberg").warning("%d answers failed. The first: %s", len(errors), errors[0])
        raise typer.Exit(1)


def _print(findings: "Findings") -> None:
    rows = [
        (
            *(line.condition, line.concept, line.intensity, line.count, line.failed),
            *(None if value is None else f"{value:.3f}" for value in (line.mean, line.deviation)),
            None if line.difference is None else f"{line.difference:+.3f} ({line.low:+.3f} to {line.high:+.3f})",
        )
        for line in findings.summary
        if line.task is None
    ]
    print_table(("Condition", "Concept", "Intensity", "Rows", "Failed", "Mean", "Deviation", "Against neutral"), rows)
    accuracy = ", ".join(f"{name} {value:.2f}" for name, value in findings.accuracy.items())
    print()
    print_facts({"Held-out accuracy": accuracy, "Files": findings.folder})
