import threading
from concurrent.futures import ThreadPoolExecutor

from pydantic import SecretStr

from clients.sql import Database


def test_closing_waits_for_a_query_in_another_thread(tmp_path):
    database = Database(SecretStr(f"sqlite:///{tmp_path}/a.db"), create=True)
    begun = threading.Event()
    database._adapter.connection.create_function("begun", 0, lambda: begun.set() or 1)
    rows = "WITH RECURSIVE c(n) AS (SELECT begun() UNION ALL SELECT n + 1 FROM c LIMIT 50000)"

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(database.query, f"{rows} SELECT n FROM c")
        begun.wait()
        database.close()

    assert len(reading.result()) == 50_000
