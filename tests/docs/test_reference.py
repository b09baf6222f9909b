"""The pages and schemas that are generated from the code."""

from tools.reference import generated_files


def test_the_generated_files_are_current():
    files = generated_files()
    assert {"commands.md", "settings.md", "tables.md", "sweep.schema.json"} <= {path.name for path in files}
    stale = [path.name for path, text in files.items() if not path.exists() or path.read_text() != text]
    assert stale == [], "Run `make reference`."
