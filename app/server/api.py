"""The routes."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated, Any

import psutil
import torch
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from stackelberg_app.server.catalog import Catalog
from stackelberg_app.server.guard import Guard
from stackelberg_app.server.jobs import Job, Jobs
from stackelberg_app.server.messages import Inference, InferenceRequest, OptimizeRequest, PolicyValueRequest, Refusal
from stackelberg_app.server.meters import Meters
from stackelberg_app.server.options import Options
from stackelberg_app.server.served import Served, ServedAgent, ServedProgram
from stackelberg_core.errors import UserError
from stackelberg_core.models.local.loading import pick_device
from stackelberg_core.selfplay.agent import Question
from stackelberg_core.settings import explain
from stackelberg_core.store.home import Home

_REFUSALS: dict[int | str, dict[str, Any]] = {code: {"model": Refusal} for code in (400, 401, 404, 413, 422, 429)}


def create_app(catalog: Catalog, jobs: Jobs, options: Options, host: str) -> FastAPI:
    app = FastAPI(title="Stackelberg", version=version("stackelberg-core"), redoc_url=None)
    meters = Meters(catalog, options.slow_seconds, Home.at().metrics)
    # The guard checks the token. This declares it, for the docs page.
    guarded = {"responses": _REFUSALS, "dependencies": [Depends(HTTPBearer(auto_error=False))] * bool(options.token)}
    for router in (_answering(catalog, meters, options), _optimizing(jobs), _reporting(meters)):
        app.include_router(router, **guarded)  # type: ignore[arg-type]
    app.include_router(_probes(meters, options))
    app.add_exception_handler(UserError, _mistaken)
    app.add_exception_handler(RequestValidationError, _mistaken)
    app.add_middleware(RequestBodyLimitMiddleware, options.max_body_kb * 1024)  # for a body of unstated length
    app.add_middleware(Guard, options, meters)
    if options.cors:
        app.add_middleware(CORSMiddleware, options.cors, ["GET", "POST"], ["Authorization", "Content-Type"])
    if not options.token:  # or a web page could reach loopback under a name of its own
        app.add_middleware(TrustedHostMiddleware, ["localhost", host, f"[{host}]"])
    return app


async def _mistaken(_: Request, error: Exception) -> Response:
    message = explain(error) if isinstance(error, RequestValidationError) else str(error)
    return JSONResponse({"detail": message[:2000].encode(errors="replace").decode()}, 422)


def _answering(catalog: Catalog, meters: Meters, options: Options) -> APIRouter:
    router = APIRouter()

    @contextmanager
    def queued(model: str | None) -> Iterator[Served]:
        if meters.waiting >= options.max_queue:
            raise HTTPException(429, f"The queue is at its limit of {options.max_queue:,}.", {"Retry-After": "1"})
        meters.waiting += 1
        try:
            with catalog.find(model).in_use() as served:
                yield served
        finally:
            meters.waiting -= 1

    async def ask_agent(served: Served, **fields: Any) -> Inference:
        if not isinstance(served, ServedAgent):
            raise UserError(f"{served.name} is a program. Send its input to /inference.")
        if (question := Question.model_construct(**fields)).simulations is None and served.agent.searches:
            question = question.model_copy(
                update={"simulations": min(served.agent.config.search.simulations, options.max_simulations)}
            )
        if (question.simulations or 0) > options.max_simulations:
            raise UserError(f"simulations is over this server's limit of {options.max_simulations:,}.")
        return Inference(model=served.name, version=served.version, **vars(await served.answer(question)))

    @router.post("/inference", response_model_exclude_none=True, responses={502: {"model": Refusal}})
    async def inference(request: InferenceRequest) -> Inference:
        """Runs a program on an input, or asks an agent about a position."""
        with queued(request.model) as served:
            if request.input is None:
                return await ask_agent(served, **{name: getattr(request, name) for name in Question.model_fields})
            if not isinstance(served, ServedProgram):
                raise UserError(f"{served.name} is an agent. Send moves or a grid, and no input.")
            meters.count_trace(served.name, trace := await served.answer(request.input))
            steps = {name: step.output for name, step in trace.steps.items()}
            return Inference(
                model=served.name, version=served.version, output=trace.answer, steps=steps, calls=trace.calls
            )

    @router.post("/policy-value", response_model_exclude_none=True)
    async def policy_value(request: PolicyValueRequest) -> Inference:
        """An agent's direct answer, with no search."""
        with queued(request.model) as served:
            return await ask_agent(served, moves=request.moves, grid=request.grid, simulations=0)

    return router


def _optimizing(jobs: Jobs) -> APIRouter:
    router = APIRouter()

    @router.post("/optimize", status_code=202)
    async def optimize(request: OptimizeRequest, response: Response) -> Job:
        """Starts the optimize flow on one of the operator's specs. Poll the address in `Location`."""
        job = await jobs.start(request.spec, request.from_champion)
        response.headers["Location"] = f"/optimize/{job.id}"
        return job

    @router.get("/optimize/{job_id}")
    def poll(job_id: Annotated[str, Path(pattern=r"^[0-9a-f]{32}$")]) -> Job:
        return jobs.find(job_id)

    return router


def _reporting(meters: Meters) -> APIRouter:
    router = APIRouter()

    @router.get("/stats")
    async def stats() -> dict[str, Any]:
        """Counts since the start, and the latency of the latest answers."""
        return meters.stats()

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(meters.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _probes(meters: Meters, options: Options) -> APIRouter:
    router, device, process = APIRouter(), pick_device(), psutil.Process()

    @router.get("/health")
    async def health() -> dict[str, Any]:
        on_device = {"device_memory_bytes": torch.cuda.memory_reserved()} if device.type == "cuda" else {}
        return {"status": "ok", "device": str(device), "memory_bytes": process.memory_info().rss} | on_device

    @router.get("/ready", responses={503: {"model": Refusal}})
    async def ready() -> dict[str, bool]:
        """The server listens only once its models are loaded. It is ready while its queue has room."""
        if meters.waiting >= options.max_queue:
            raise HTTPException(503, "The queue is full.")
        return {"ready": True}

    return router
