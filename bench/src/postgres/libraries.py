"""Runs a library's own cleanup on the sessions that a query finds. Usage: JOB QUERY

It prints its seconds and peak bytes. The clock starts after the imports, which an application has behind it.
"""

import asyncio
import os
import sys
import time

JOB, EXPIRED = sys.argv[1:]
URL = os.environ["DATABASE_URL"]
ASYNC_URL = URL.replace("postgresql:", "postgresql+asyncpg:")


def langgraph() -> float:
    from langgraph.checkpoint.postgres import PostgresSaver

    start = time.perf_counter()
    with PostgresSaver.from_conn_string(URL) as saver:
        threads = [row["thread_id"] for row in saver.conn.execute(EXPIRED)]
        saver.prune(threads, strategy="keep_latest" if JOB == "langgraph-trim" else "delete")
    return time.perf_counter() - start


async def google_adk() -> float:
    from google.adk.sessions import DatabaseSessionService

    service = DatabaseSessionService(ASYNC_URL)
    start = time.perf_counter()
    async with service.db_engine.connect() as connection:
        keys = list(await connection.exec_driver_sql(EXPIRED))
    for app, user, session in keys:
        await service.delete_session(app_name=app, user_id=user, session_id=session)
    return time.perf_counter() - start


async def openai_agents() -> float:
    from agents.extensions.memory import SQLAlchemySession
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(ASYNC_URL)
    start = time.perf_counter()
    async with engine.connect() as connection:
        keys = list(await connection.exec_driver_sql(EXPIRED))
    for (session,) in keys:
        await SQLAlchemySession(session, engine=engine).clear_session()
    return time.perf_counter() - start


def peak_bytes() -> int:
    """`ru_maxrss` would start at the peak of the process that started this one."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))


if JOB.startswith("langgraph"):
    seconds = langgraph()
else:
    seconds = asyncio.run(google_adk() if JOB.startswith("google-adk") else openai_agents())
print([seconds, peak_bytes()])
