"""What the commands show a person."""

from app.cli.topics import _print_topics
from app.output.terminal import message_text


def test_a_message_of_several_lines_keeps_them_and_no_other_control():
    assert message_text("refused:\nsink a\x1b[2J") == "refused:\n  sink a\\x1b[2J"


def test_topics_that_are_made_alike_go_together_with_nothing_folded(capsys, monkeypatch):
    def topic(name, partitions):
        settings = {"message.timestamp.type": "LogAppendTime"}
        return {"name": name, "partitions": partitions, "replication": 3, "settings": settings}

    monkeypatch.setenv("COLUMNS", "20")
    _print_topics([topic("a", 4), topic("b", 1), topic("c", 4)])
    assert [" ".join(it.split()) for it in capsys.readouterr().out.split("\n\n")] == [
        "2 topics a c with partitions=4 replication=3 message.timestamp.type=LogAppendTime",
        "1 topic b with partitions=1 replication=3 message.timestamp.type=LogAppendTime",
    ]
