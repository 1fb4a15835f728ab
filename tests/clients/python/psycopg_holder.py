"""psycopg 3: a lock that outlives a rollback, beside prepared and pipelined work."""

import psycopg
from psycopg_pool import ConnectionPool

from step import URL, step


def value(connection, sql, *parameters):
    return connection.execute(sql, parameters).fetchone()[0]


with psycopg.connect(URL) as holder, ConnectionPool(URL, min_size=2) as pool:
    value(holder, "SELECT pg_advisory_lock(%s)", 42)
    pid = value(holder, "SELECT pg_backend_pid()")
    holder.rollback()
    step(f"held {pid}")

    insert = "INSERT INTO work (n) VALUES (%s)"
    for n in range(1, 81):
        with pool.connection() as worker:
            # psycopg prepares a statement once it has run five times.
            worker.execute(insert, [n])
            assert not value(worker, "SELECT pg_try_advisory_lock(%s)", 42)
        if n % 20 == 0:
            with pool.connection() as worker:
                # After a rollback it sends DEALLOCATE ALL.
                worker.execute(insert, [-1])
                worker.rollback()
    with pool.connection() as worker, worker.pipeline():
        worker.cursor().executemany(insert, [[n] for n in range(81, 101)])
    step("worked")

    assert value(holder, "SELECT pg_advisory_unlock(%s)", 42)
    holder.commit()
    step("released")
