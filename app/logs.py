"""The log, on stderr: warnings as text, or everything as a JSON object a line."""

import logging
import os

from stackelberg_app.cli.output import printable


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{record.levelname.title()}: {printable(record.getMessage())}"


def logs_are_json() -> bool:
    return os.environ.get("STACKELBERG_LOG_FORMAT") == "json"


def start_logging() -> None:
    handler, logger = logging.StreamHandler(), logging.getLogger("stackelberg")
    handler.setFormatter(_TextFormatter())
    if logs_are_json():
        from pythonjsonlogger.json import JsonFormatter

        handler.setFormatter(
            JsonFormatter(["levelname", "message"], rename_fields={"levelname": "level"}, timestamp=True)
        )
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO if logs_are_json() else logging.WARNING)
