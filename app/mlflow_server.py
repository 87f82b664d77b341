"""MLflow's server behind one password, as `mlflow server --app-name stackelberg`.

Whoever can write to the registry can make a champion, and so have its code run.
"""

import base64
import os
import secrets

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def create_app() -> ASGIApp:
    """It asks for the user and the password that MLflow's clients read from the environment."""
    from mlflow.server.fastapi_app import app

    login = f"{os.environ['MLFLOW_TRACKING_USERNAME']}:{os.environ['MLFLOW_TRACKING_PASSWORD']}"
    expected = b"Basic " + base64.b64encode(login.encode())
    refusal = PlainTextResponse("Give the user and the password.", 401, {"WWW-Authenticate": 'Basic realm="MLflow"'})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] == "/health"
        given = "" if is_open else Headers(scope=scope).get("authorization", "")
        allowed = is_open or secrets.compare_digest(given.encode("latin-1"), expected)
        await (app if allowed else refusal)(scope, receive, send)

    return guarded
