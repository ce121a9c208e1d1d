"""Files that released versions wrote. Never regenerate them."""

from pathlib import Path

FORMAT_1 = Path(__file__).with_name("format_1")
FORMAT_2 = Path(__file__).with_name("format_2")
FORMAT_3 = Path(__file__).with_name("format_3")
