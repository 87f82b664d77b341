import logging

from stackelberg_app.cli.output import Program, print_json


def export(program: Program) -> None:
    """Print a program as plain chat messages, in JSON."""
    from stackelberg_core.program.export import as_messages
    from stackelberg_core.search.loading import load_program

    print_json(exported := as_messages(load_program(program)))
    if steps := exported["beyond_messages"]:
        message = "The messages alone are not the program that was tested. You must also %s."
        logging.getLogger("stackelberg").warning(message, "; ".join(steps))
