"""Separate Postgres databases and roles for Prefect and Label Studio, to isolate their data."""

import asyncio

import asyncpg

from tasks.settings import Settings, load_settings

DATABASES = ("prefect", "label_studio")


async def provision_databases(settings: Settings) -> None:
    """Create the missing roles and databases, and set the roles' passwords. Idempotent."""
    connection = await asyncpg.connect(
        host=settings.postgres_host,
        port=settings.postgres_port,
        user="postgres",
        password=settings.postgres_password.get_secret_value(),
    )
    try:
        for name in DATABASES:
            if not await connection.fetchval("SELECT 1 FROM pg_roles WHERE rolname = $1", name):
                await connection.execute(f"CREATE ROLE {name} LOGIN")
            password = getattr(settings, f"{name}_db_password").get_secret_value()
            quoted_password = await connection.fetchval("SELECT quote_literal($1::text)", password)
            await connection.execute(f"ALTER ROLE {name} PASSWORD {quoted_password}")
            if not await connection.fetchval("SELECT 1 FROM pg_database WHERE datname = $1", name):
                await connection.execute(f"CREATE DATABASE {name} OWNER {name}")
            await connection.execute(f"REVOKE CONNECT ON DATABASE {name} FROM PUBLIC")
    finally:
        await connection.close()


if __name__ == "__main__":
    asyncio.run(provision_databases(load_settings()))
