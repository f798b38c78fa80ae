"""Usage as rows that can be added up. A row stands for one request, or for many of one kind."""

from __future__ import annotations

import datetime
import functools
import json
import operator
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast, get_type_hints

from afclaude_translation import prices
from afclaude_translation.usage import Usage

from ..azure.endpoint import key_of
from ..system.local_time import local_day

LINE_VERSION = 1  # keys that version 0.1 did not write are optional
_SUM_VERSION = 2  # of a line that holds a row, for records that had to wait for a full disk
CLIENT_LEFT = 499
WAIT_ONLY = 0  # the status of a line that only adds to an earlier one, such as a wait to a 429
OTHERS = "(others)"  # a project or session that stands for several small ones
UPKEEP = ("probe", "refresh")  # purposes whose failure is no failure of the user's work
_DAY = re.compile(r"2[0-9]{3}-[0-9]{2}-[0-9]{2}")
_MAX_COUNT = 10**18


class Record(NamedTuple):
    """One request to one deployment, as a line of the log has it. It holds no content."""

    time: int
    resource: str
    deployment: str
    status: int
    milliseconds: int
    usage: Usage
    model: str = ""
    project: str = ""
    session: str = ""
    waited_ms: int = 0  # for quota: in the gateway, or as the client was told to
    written_for_an_hour: int = 0
    typed_cost: float = 0
    estimated: bool = False  # the deployment did not report all of the usage
    tier: str = ""
    zone: str = ""
    is_routed: bool = False
    searches: int = 0
    purpose: str = ""  # of one of the gateway's own requests, such as "refresh"
    expired: int = 0  # tokens that were written again, since a pause had outlasted the cache
    kept: int = 0  # tokens that were read from a cache which only refreshes had kept
    repaired: bool = False  # an earlier line's refusal was followed by an answer


class Row(NamedTuple):
    """Requests that agree in the fields up to `prompt_class`."""

    day: str  # local, as YYYY-MM-DD
    resource: str
    deployment: str
    model: str
    project: str
    session: str
    purpose: str
    tier: str
    zone: str
    is_routed: bool
    prompt_class: int
    requests: int
    successes: int
    failures: int
    throttled: int
    waited_ms: int
    input: int
    cached: int
    written: int
    written_for_an_hour: int
    output: int
    estimated: int  # requests
    searches: int
    expired: int
    kept: int
    repaired: int  # of the failures
    typed_cost: float  # by the price that was set when the request was made
    median_ms: int  # of the successes

    @property
    def key(self) -> str:
        """The same as `Target.key`."""
        return key_of(self.resource, self.deployment)

    @property
    def usage(self) -> Usage:
        """The token counts."""
        return Usage(self.input, self.cached, self.written, self.output)


_KEY_LENGTH = Row._fields.index("requests")
_FIELD_TYPES = list(get_type_hints(Row).values())
_RECORD_FIELDS = frozenset(Record._fields)


def repair_of(refusal: Record) -> Record:
    """Returns the line that says of a refusal that its request was answered after all."""
    return Record(
        time=refusal.time,
        resource=refusal.resource,
        deployment=refusal.deployment,
        status=WAIT_ONLY,
        milliseconds=0,
        usage=Usage(),
        model=refusal.model,
        project=refusal.project,
        session=refusal.session,
        purpose=refusal.purpose,
        repaired=True,
    )


def encode_line(entry: Record | Row) -> bytes:
    """Returns a line of the log. It starts with its line break, to stand clear of a torn one."""
    if isinstance(entry, Row):
        fields = {"v": _SUM_VERSION, **entry._asdict()}
    else:
        fields = {"v": LINE_VERSION, **entry._asdict(), "usage": entry.usage._asdict()}
        for name, default in Record._field_defaults.items():
            if fields[name] == default:
                del fields[name]
    return b"\n" + json.dumps(fields, separators=(",", ":")).encode()


def parse_line(line: bytes) -> Row | None:
    """Returns the row for a line of the log, or None if the line is damaged."""
    try:
        fields = json.loads(line)
        version = fields.pop("v")
        if version == _SUM_VERSION:
            return rows_in([list(fields.values())], list(fields))[0]
        if version != LINE_VERSION:
            return None
        for name in fields.keys() - _RECORD_FIELDS:  # a later version may add optional keys
            del fields[name]
        fields["usage"] = Usage(**fields["usage"])
        return checked(row_of(Record(**fields)))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, OSError):
        return None


def row_of(record: Record) -> Row:
    """Returns the row for one request."""
    usage = record.usage
    return Row(
        day=_day_of_minute(record.time // 60),
        resource=record.resource,
        deployment=record.deployment,
        model=record.model,
        project=record.project,
        session=record.session,
        purpose=record.purpose,
        tier=record.tier,
        zone=record.zone,
        is_routed=record.is_routed,
        prompt_class=prices.size_class(usage.input),
        requests=int(record.status != WAIT_ONLY),
        successes=int(record.status == 200),
        failures=int(record.status not in (200, CLIENT_LEFT, WAIT_ONLY)),
        throttled=int(record.status == 429),
        waited_ms=record.waited_ms,
        input=usage.input,
        cached=usage.cached,
        written=usage.written,
        written_for_an_hour=record.written_for_an_hour,
        output=usage.output,
        estimated=int(record.estimated),
        searches=record.searches,
        expired=record.expired,
        kept=record.kept,
        repaired=int(record.repaired),
        typed_cost=float(record.typed_cost),
        median_ms=record.milliseconds,
    )


def rows_in(table: list[list[object]], columns: list[str]) -> list[Row]:
    """Returns the rows of a day's totals, or raises ValueError. Earlier versions lack columns."""
    missing = [name for name in Row._fields if name not in columns]
    defaults = [_FIELD_TYPES[Row._fields.index(name)]() for name in missing]
    in_order = operator.itemgetter(*map([*columns, *missing].index, Row._fields))
    if any(len(row) != len(columns) for row in table):
        raise ValueError("a damaged row")
    return [checked(Row._make(in_order([*row, *defaults]))) for row in table]


def checked(row: Row) -> Row:
    """Returns a row that was read from a file, or raises ValueError."""
    if list(map(type, row)) != _FIELD_TYPES or not is_day(row.day):
        raise ValueError("a damaged row")
    counts = cast("tuple[float, ...]", row[_KEY_LENGTH:])
    if min(counts) < 0 or not sum(counts) < _MAX_COUNT:  # which NaN is not
        raise ValueError("an impossible count")
    return row


@functools.lru_cache(maxsize=1024)
def is_day(text: str) -> bool:
    """Returns whether a text is a date on which usage could have been recorded."""
    try:
        datetime.date.fromisoformat(text)
    except ValueError:
        return False
    return _DAY.fullmatch(text) is not None


@functools.lru_cache(maxsize=4096)
def _day_of_minute(minute: int) -> str:
    return local_day(60 * minute)


def add_up(rows: Sequence[Row]) -> Row:
    """Returns one row for several, with the first one's names."""
    if len(rows) == 1:
        return rows[0]
    columns = list(zip(*rows))
    sums = [sum(column) for column in columns[_KEY_LENGTH:-1]]
    return Row._make([*rows[0][:_KEY_LENGTH], *sums, _median_ms(rows)])


def merge_equal(rows: Iterable[Row]) -> list[Row]:
    """Returns one row for each kind of request."""
    groups: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        has_typed_cost = row.typed_cost > 0  # which the budget takes for the cost of the whole row
        groups.setdefault((*row[:_KEY_LENGTH], has_typed_cost), []).append(row)
    return [add_up(group) for group in groups.values()]


def reduce_to(rows: list[Row], most: int) -> list[Row]:
    """Returns about `most` rows with the same totals. The smallest lose their names first."""
    rows = merge_equal(rows)
    for blank in (_without_session, _without_project):
        if len(rows) > most:
            rows.sort(key=lambda row: row.input + row.output, reverse=True)
            kept = most * 3 // 4  # the rest is room for the merged rows
            rows = merge_equal([*rows[:kept], *map(blank, rows[kept:])])
    return rows


def _without_session(row: Row) -> Row:
    return row._replace(session=OTHERS) if row.session else row


def _without_project(row: Row) -> Row:
    return _without_session(row._replace(project=OTHERS))


def _median_ms(rows: Sequence[Row]) -> int:
    """It is exact for single requests, and close for rows that were added up before."""
    position = sum(row.successes for row in rows) // 2
    for milliseconds, count in sorted((row.median_ms, row.successes) for row in rows):
        position -= count
        if position < 0:
            return milliseconds
    return 0
