import re
import time

from worstgroup.cli import console


def test_a_file_gets_plain_lines_of_progress(monkeypatch, capsys):
    monkeypatch.setattr(console, "LINE_SECONDS", 0)
    with console.progress_bar() as progress:
        for done in (0, 500, 1000):
            progress("Embedding", done, 2000)
            time.sleep(0.01)
    written = capsys.readouterr().err
    assert re.search(r"\] Embedding: 1,000 of 2,000, about 0:00:\d\d left", written)
    assert "\x1b" not in written


def test_a_message_is_neither_wrapped_nor_read_as_markup(capsys):
    console.say(message := "[bold]a :smile: " * 30 + "end")
    assert capsys.readouterr().err == message + "\n"
