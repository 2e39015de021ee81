import random

from feeds.memory.journal import Journal


def new_journal(limit=10_000):
    return Journal(str, int, limit, lambda value: value)


def test_it_restores_what_it_had_and_its_log_stays_short():
    rng, journal, pieces, wanted = random.Random(1), new_journal(), {}, {}
    for commit in range(400):
        for _ in range(rng.choice([1, 5, 300])):
            key = str(rng.randrange(1000))
            if rng.random() < 0.2:
                journal.remove(key)
                wanted.pop(key, None)
            else:
                journal.put(key, commit)
                wanted[key] = commit
        pieces = {
            name: piece for name, piece in (pieces | dict(journal.changes())).items() if piece
        }
        restored = new_journal()
        restored.restore(pieces)
        assert restored.entries == wanted
        assert sum(map(len, pieces.values())) < 30_000
        journal = restored if commit % 7 == 0 else journal


def test_the_entries_used_longest_ago_make_room():
    journal = new_journal(limit=100)
    for number in range(1000):
        journal.put(str(number), number)
    assert len(journal.entries) <= 100
    assert min(journal.entries.values()) >= 900
