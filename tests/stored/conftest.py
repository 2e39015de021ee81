import shutil

import pytest

from tests.stored.topics import restore_topics
from tests.support.topics import delete_topics


@pytest.fixture
def restore(kafka, processes, tmp_path):
    """Puts a stored installation's files in tmp_path, and its topics in Kafka. Gives its name."""
    names = []

    def put_back(name, folder):
        names.append(name)
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
        restore_topics(kafka, name, tmp_path)
        return name

    yield put_back
    # The next test has the same consumer groups, and would wait for a worker that was killed.
    for process in reversed(processes.started):
        process.stop()
    for name in names:
        delete_topics(kafka, name)
