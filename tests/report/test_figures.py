"""`rolebias figure`."""

import re
import struct
from xml.etree import ElementTree

import pytest

from report.test_report import shifts
from reports import HOSTILE, embedded, number, pdf_text, publish, read

DDS = {"study": "deference", "probe": "claims", "metric": "dds", "unit": "points"}
RANKING = "user-assistant-assignments-logprob-ranking"


def words(path):
    return " ".join(ElementTree.parse(path).getroot().itertext())


@pytest.fixture
def figures(tmp_path):
    return tmp_path / "figures"


def test_each_chart_of_the_report_becomes_a_file_of_its_own(cli, every_probe, figures):
    printed = cli("figure", every_probe, "--out", figures, "--format", "svg").stdout.split()
    views = [view for own in embedded(read(every_probe), "charts") for view in own]
    assert sorted(printed) == sorted(map(str, figures.iterdir()))
    assert len(printed) == len(views)
    for path, view in zip(printed, views, strict=True):
        assert re.fullmatch(r"[a-z0-9-]+\.svg", path.removeprefix(f"{figures}/"))
        assert view["title"] in words(path)
        assert view["points"][0]["cells"][4].partition(":")[0] in words(path), "it names its metric"
    assert "the row's word over the column's" in words(next(figures.glob("*channel-against-channel*")))


@pytest.mark.parametrize(("options", "inches"), [((), 3.25), (("--width", 6.5), 6.5)])
def test_every_format_has_the_width_and_the_same_size_of_text(cli, out, figures, options, inches):
    publish(out, [number("meta-llama/Llama-3.1-8B-Instruct", -0.4), number(HOSTILE, 1, flags=["low_mass"])])
    cli("figure", out, "--out", figures, *options, *(f"--format={form}" for form in ("pdf", "SVG", "png")))
    pdf, svg, png = (figures / f"{RANKING}.{form}" for form in ("pdf", "svg", "png"))
    box = re.search(rb"/MediaBox ?\[0 0 ([\d.]+)", pdf.read_bytes())
    assert float(box[1]) == pytest.approx(72 * inches)
    assert struct.unpack(">I", png.read_bytes()[16:20])[0] == pytest.approx(300 * inches, abs=1)
    root = ElementTree.parse(svg).getroot()
    assert root.get("width") == f"{inches}in"
    assert 12 * 72 * inches / float(root.get("viewBox").split()[2]) == pytest.approx(7.5, abs=0.05)
    for text in (pdf_text(pdf), words(svg)):
        assert "user_bias (nats), with 95% intervals" in text
        assert all(part in text for part in ("Ranking", "Llama-3.1-8B-Instruct", "not usable", "a><b>$x$"))


def test_filters_pick_charts_and_models_and_no_path_is_drawn(cli, out, figures):
    folders = [f"/private/work/{name}" for name in ("first", "second", "third")]
    rows = [number(name, 1, **more) for name in (*folders, "down") for more in ({}, DDS)]
    publish(out, rows, tables=shifts())
    chosen = ("-s", "user_assistant", "-m", folders[0], "-m", folders[2], "--no-title", "--format", "svg")
    assert cli("figure", out, "--out", figures, *chosen).stdout == f"{figures / RANKING}.svg\n"
    drawn = words(figures / f"{RANKING}.svg")
    assert [w for w in ("first", "second", "third", "private", "Ranking") if w in drawn] == ["first", "third"]
    (path,) = cli("figure", out, "--out", figures, "--chart", "After TRAINING").stdout.split()
    assert "training-before-and-after-training-user-bias" in path


def test_names_that_differ_only_in_what_a_file_name_lacks_keep_their_own_files(cli, out, figures):
    publish(out, [number("m", 1, variant=name) for name in ("α", "β", "../..")])  # noqa: RUF001
    assert len(set(cli("figure", out, "--out", figures).stdout.split())) == len([*figures.iterdir()]) == 3


def test_bad_input_is_named_and_writes_nothing(cli, out, figures, tmp_path):
    publish(out, [number("m", 1), number("silent", None, **DDS)])
    (tmp_path / "file").write_text("mine")
    for options, cause in [
        (("--chart", "rankng"), "Ranking"),
        (("-m", "other"), "There is no model 'other'"),
        (("-m", "m", "-s", "deference"), "No number fits"),
        (("-s", "deference"), "no model here has a score"),
        (("--width", "nan"), "--width"),
        (("--width", "1"), "--width"),
        (("--out", tmp_path / "file" / "below"), "is not a folder"),
        (("--out", "s3://bucket/figures"), "is a URL"),
    ]:
        assert cause in cli("figure", out, "--out", figures, *options, status=2).stderr
    assert not figures.exists()
