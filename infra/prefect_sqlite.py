"""Prefect's command line, with SQLite transactions that wait for the write lock.

Prefect begins most transactions as DEFERRED. When such a transaction reads and then writes, as
creating a flow run does, and another connection has written in between, as every poll of a worker
does, SQLite fails it at once with SQLITE_BUSY and ignores `busy_timeout`. The API then answers
503, which the UI does not retry. BEGIN IMMEDIATE takes the lock first, and does wait for it.
"""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from prefect.cli import app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction


class ImmediateSqliteConfiguration(AioSqliteConfiguration):
    @asynccontextmanager
    async def begin_transaction(
        self, session: AsyncSession, with_for_update: bool = False
    ) -> AsyncGenerator[AsyncSessionTransaction]:
        """On SQLite, `with_for_update=True` means BEGIN IMMEDIATE."""
        async with super().begin_transaction(session, with_for_update=True) as transaction:
            yield transaction


if __name__ == "__main__":
    set_database_config(ImmediateSqliteConfiguration(PREFECT_API_DATABASE_CONNECTION_URL.value()))
    app()
