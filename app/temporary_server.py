"""A Prefect server that ends when its parent does, however the parent ends.

Run as a module, with the path of a lock file. It prints its port at once, and a second line when it answers. It stops
when its input closes.
"""

import os
import socket
import sys
import threading

from filelock import FileLock


def serve(lock_file: str) -> None:
    parent_gone = threading.Event()
    threading.Thread(target=_watch_parent, args=(parent_gone,), daemon=True).start()
    listener, migrating = socket.create_server(("127.0.0.1", 0)), FileLock(lock_file)
    print(listener.getsockname()[1], flush=True)
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with migrating:  # two servers must not migrate one new database at once
                await super().startup(sockets)
            if self.started:
                print("ready", flush=True)

        async def on_tick(self, counter: int) -> bool:
            return parent_gone.is_set() or await super().on_tick(counter)

    Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error")).run([listener])


def _watch_parent(gone: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    gone.set()
    threading.Event().wait(10)  # time to store the last events
    os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1])
