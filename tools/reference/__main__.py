"""`make reference` writes the generated pages and the JSON Schemas."""

from tools.reference import ROOT, generated_files

if __name__ == "__main__":
    for path, text in generated_files().items():
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            print(f"Wrote {path.relative_to(ROOT)}")
