"""Apache Flink's SQL on timely and differential dataflow.

>>> import plimsoll, pyarrow
>>> session = plimsoll.Session()
>>> session.create_table("t", pyarrow.table({"n": [1, 2, 3]}))
>>> session.query("SELECT SUM(n) FROM t").final_table()
[(6,)]
"""

from ._native import Error
from .functions import Function, aggregate, scalar, table
from .job import Change, Job, QueryWarning, Status
from .plan import Plan
from .session import Input, Session

__all__ = [
    "Change",
    "Error",
    "Function",
    "Input",
    "Job",
    "Plan",
    "QueryWarning",
    "Session",
    "Status",
    "aggregate",
    "scalar",
    "table",
]
