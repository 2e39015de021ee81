"""What running workers say of themselves."""

from models.status import CORE_STAGES, WORKER_STATUS


def working_tasks(workers_topic, worker):
    """The core (stage, partition) pairs in a worker's latest report, from a TopicReader."""
    reports = [r.value() for r in workers_topic.records() if r.key().decode() == worker]
    tasks = WORKER_STATUS.decode(reports[-1]).tasks if reports and reports[-1] else []
    return {
        (task.stage, task.partition) for task in tasks if task.ready and task.stage in CORE_STAGES
    }
