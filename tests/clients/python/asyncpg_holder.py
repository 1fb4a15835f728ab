"""asyncpg: a lock that is never unlocked, but ends with the reset that its pool sends."""

import asyncio

import asyncpg

from step import URL, step


async def work(pool, n):
    async with pool.acquire() as worker:
        await worker.execute("SET lock_timeout = '1min'")
        await worker.execute("INSERT INTO work (n) VALUES ($1)", n)
        assert not await worker.fetchval("SELECT pg_try_advisory_lock($1)", 42)
        assert await worker.fetchval("SHOW lock_timeout") == "1min"


async def main():
    async with asyncpg.create_pool(URL, min_size=1, max_size=6) as pool:
        async with pool.acquire() as holder:
            await holder.execute("SELECT pg_advisory_lock($1)", 42)
            step(f"held {await holder.fetchval('SELECT pg_backend_pid()')}")
            # Each worker's reset includes pg_advisory_unlock_all(), and must miss the holder.
            await asyncio.gather(*(work(pool, n) for n in range(1, 101)))
            assert await pool.fetchval("SHOW lock_timeout") == "0"
            step("worked")
        step("released")


asyncio.run(main())
