import io
from decimal import Decimal

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tasks.report.card_images import encode_card_url
from tasks.report.sums import format_sum


@given(st.lists(st.floats(-1e7, 1e7, width=32), min_size=1, max_size=70))
def test_printed_addends_add_up_to_the_printed_total(addends):
    *printed, total = (
        Decimal(text.replace("−", "-").replace(",", ""))
        for text in format_sum(addends, sum(addends))
    )
    assert sum(printed) == total
    unit = 10.0 ** total.as_tuple().exponent
    assert all(abs(float(a) - b) <= unit for a, b in zip(printed, addends, strict=True))


def test_a_hundred_incompressible_cards_leave_over_a_megabyte_of_the_report():
    noise = np.random.default_rng(0).integers(256, size=(400, 600, 3), dtype=np.uint8)
    Image.fromarray(noise).save(buffer := io.BytesIO(), "PNG")
    assert 100 * len(encode_card_url(buffer.getvalue(), 100)) < 3_700_000
