"""The pages and schemas that are generated from the code."""

from tools.reference import commands, generated_files, settings


def test_the_generated_files_are_current():
    files = generated_files()
    assert {"commands.md", "settings.md", "tables.md", "sweep.schema.json"} <= {path.name for path in files}
    stale = [path.name for path, text in files.items() if not path.exists() or path.read_text() != text]
    assert stale == [], "Run `make reference`."


def test_every_setting_and_option_is_described():
    pages = settings.pages() | commands.pages()
    rows = [line for text in pages.values() for line in text.splitlines() if line.startswith("| `")]
    assert any("`judge_tokens`" in row for row in rows)
    assert [row for row in rows if not row.split("|")[-2].strip()] == []
