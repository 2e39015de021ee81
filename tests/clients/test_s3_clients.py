"""The life of an S3 client."""

import asyncio
import gc

from clients.remote import S3Files, s3
from models.config.remote import S3, RemotePath


async def test_a_client_collected_within_our_loop_is_closed_on_its_own(bucket, caplog):
    """Sinks that start together each make a client, and all but one are dropped."""
    files = S3Files(RemotePath("s3", bucket.name, ""), S3(**bucket.section("")["s3"]))
    await asyncio.to_thread(files.entries, files.root)
    before = asyncio.all_tasks()
    s3._file_system.cache_clear()
    gc.collect()
    assert asyncio.all_tasks() == before
    assert "Unclosed" not in caplog.text
