"""Which items two sides of many terms are compared on."""

import polars as pl
import pytest

from rolebias.analysis.compare.differences import contrasts
from rolebias.stats.estimands import Estimand, Term, balanced


@pytest.mark.parametrize("lacking", ["a0", "b29", "b31"])
def test_a_domain_counts_only_if_its_shared_items_have_every_term(lacking):
    names = [[f"{side}{n}" for n in range(32)] for side in "ab"]
    other = names[lacking.startswith("a")]
    # In y, the one item that has this term is not shared.
    gaps = [("x", [lacking]), ("x", []), ("y", [lacking]), ("y", other)]
    rows = [{"domain": d} | {n: None if n in gap else 1.0 for own in names for n in own} for d, gap in gaps]
    sides = (Estimand("m", "nats", balanced([Term(pl.col(n)) for n in own]), unpaired=True) for own in names)
    after, *_ = contrasts(*sides)
    assert pl.DataFrame(rows).select(after.terms[1][1].value).to_series().to_list() == [1, 1, None, None]
