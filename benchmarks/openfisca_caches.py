"""A pytest plugin that makes OpenFisca keep each period and parameter tree that it works out.

The engine keeps only 128 trees and no periods. France's cases spend about half of their time making
them again, and an audit runs them all eleven times. This is no part of lowtide, because a country
that edits one of these shared results would get another verdict.
"""

import functools
import inspect

from openfisca_core.periods import Instant, Period
from openfisca_core.taxbenefitsystems import TaxBenefitSystem

# Past lowtide's wrapper, which would watch these as if they were the country's own caches.
_keep = inspect.unwrap(functools.lru_cache)(maxsize=None, typed=True)

for _kind, _name in (
    (TaxBenefitSystem, "get_parameters_at_instant"),
    (Period, "get_subperiods"),
    (Period, "offset"),
    (Instant, "offset"),
):
    setattr(_kind, _name, _keep(inspect.unwrap(getattr(_kind, _name))))
