"""Procrastinate: a fleet of workers, each with its own app, pool and listener."""

import asyncio
import logging
import sys
from contextlib import AsyncExitStack
from logging.handlers import BufferingHandler
from typing import Any

from procrastinate import App, PsycopgConnector

from step import URL, step

WORKERS, JOBS, POLL_SECONDS = map(int, sys.argv[1:])


class Connector(PsycopgConnector):
    """Tells when its worker listens and has looked for a job, as nothing else does."""

    def __init__(self) -> None:
        super().__init__(conninfo=URL)
        self.listens = asyncio.Event()
        self.has_looked = asyncio.Event()

    async def _loop_notify(self, **arguments: Any) -> None:
        self.listens.set()
        await super()._loop_notify(**arguments)

    async def execute_query_one_async(self, query: str, **arguments: Any) -> dict:
        row = await super().execute_query_one_async(query, **arguments)
        if "procrastinate_fetch_job" in query:
            self.has_looked.set()
        return row


def make_app(worker: int, gate: asyncio.Event) -> App:
    app = App(connector=Connector())

    @app.task(name="record")
    async def record(job: int) -> None:
        insert = "INSERT INTO runs VALUES (%(job)s, %(worker)s)"
        await app.connector.execute_query_async(insert, job=job, worker=worker)
        await gate.wait()

    return app


async def work(app: App) -> None:
    await app.run_worker_async(
        fetch_job_polling_interval=POLL_SECONDS, install_signal_handlers=False
    )


async def main() -> None:
    gate = asyncio.Event()
    apps = [make_app(worker, gate) for worker in range(WORKERS)]
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as group:
        for app in apps:
            await stack.enter_async_context(app.open_async())
        await apps[0].schema_manager.apply_schema_async()
        workers = [group.create_task(work(app)) for app in apps]
        for app in apps:
            await app.connector.listens.wait()
            await app.connector.has_looked.wait()
        await asyncio.to_thread(step, "idle")

        jobs = [{"job": job} for job in range(JOBS)]
        await apps[0].tasks["record"].batch_defer_async(*jobs)
        await asyncio.to_thread(step, "enqueued")

        gate.set()
        await asyncio.to_thread(step, "opened")
        for worker in workers:
            worker.cancel()


# The pools and the workers log their failures and carry on.
complaints = BufferingHandler(sys.maxsize)
logging.basicConfig(handlers=[complaints, logging.StreamHandler()])
# It warns that tasks in a main program cannot be imported by other processes.
logging.getLogger("procrastinate.blueprints").setLevel(logging.ERROR)
asyncio.run(main())
assert not complaints.buffer
