import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyroav.media.times import parse_time


@given(st.integers(0, 30), st.integers(0, 59), st.integers(0, 479), st.sampled_from(".,"))
def test_every_spelling_of_a_time_is_the_same(hours, minutes, eighths, mark):
    seconds, total = f"{eighths / 8:06.3f}", 3600 * hours + 60 * minutes + eighths / 8
    for text in (f"{hours}:{minutes:02}:{seconds}", f"{60 * hours + minutes}:{seconds}", str(total)):
        assert parse_time(text.replace(".", mark)) == total


@pytest.mark.parametrize("text", ["1,200.5", "1.200,5", "1 200,5", "1\N{NO-BREAK SPACE}200.5", "1.2005e3"])
def test_thousands_that_cannot_be_decimals(text):
    assert parse_time(text) == 1200.5


@pytest.mark.parametrize(
    "text", ["", "1:", ":30", "1:3", "1:60", "1:300", "1:60:00", "1:2:3:4", "1.2.3", "nan", "1,2,3"]
)
def test_what_is_not_a_time(text):
    assert parse_time(text) is None
