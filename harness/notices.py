"""What a user is told at once, and which is no part of a report.

It goes to standard error, unless logging is set up. Under pytest, the plugin shows it.
"""

import logging

from .inert import inert_line


def tell(notice: str) -> None:
    logging.getLogger("opproof.notices").warning("%s", inert_line(notice))
