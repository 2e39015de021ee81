"""Replaces Faust's fetch loop, commits and recovery. Only this package touches their internals.

    Stage      a consumer group over some topics, with the agents that read them
      Task     its share of one partition number: a transactional producer and table shares
        Batch  records of one partition, handed to the agents as a whole

`task.py` holds the order of durability.
"""
