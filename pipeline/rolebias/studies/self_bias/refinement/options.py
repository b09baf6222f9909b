"""The settings that all three tasks share."""

from pydantic import Field

from rolebias.studies.reply_forms import FormOptions


class RefinementOptions(FormOptions):
    rounds: int = Field(default=10, ge=0, le=1000)
    """How many rounds of critique and rewriting follow the first draft, which is round 0."""
    k: int = Field(default=32, ge=1, le=10_000)
    """How many drafts the variant `best_of_k` chooses among."""
    temperature: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    """The sampling temperature. It must be above 0, or a fresh critique would only repeat the kept one, and
    a rejected rewrite would come again."""
