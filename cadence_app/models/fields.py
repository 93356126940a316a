"""Columns that mean the same on every database and under every time zone setting."""

import sys
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from django.core.exceptions import FieldError
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Expression
from django.db.models.lookups import IContains, IEndsWith, IExact, IStartsWith, StartsWith
from django.utils.dateparse import parse_duration

from cadence_app.core import clock

if TYPE_CHECKING:
    Field = models.Field[Any, Any]
    CharField = models.CharField[Any, Any]
else:
    Field, CharField = models.Field, models.CharField


class Microseconds(Field):
    """A big integer in the database, and a richer value in Python.

    Native datetimes are ambiguous for an hour a year under `USE_TZ = False`, and MongoDB's keep
    only milliseconds. Integers are exact, and add the same way everywhere.
    """

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "BigIntegerField"

    def from_db_value(self, value: int | None, *_: Any) -> Any:
        return self.to_python(value)

    def get_lookup(self, lookup_name: str) -> Any:
        lookup: Any = super().get_lookup(lookup_name)
        return lookup and _refusing_native_times(lookup)


@cache
def _refusing_native_times(lookup: Any) -> Any:
    """Return a subclass of the lookup that refuses the database's own time expressions.

    SQLite would compare the integer with such a time as text, and give a wrong answer.
    """

    def get_prep_lookup(self: Any) -> Any:
        for side in self.rhs if isinstance(self.rhs, list | tuple) else [self.rhs]:
            if isinstance(side, Expression) and any(map(_is_native_time, side.flatten())):
                raise FieldError(
                    "A call's times are stored as integers, and cannot be compared with the "
                    "database's own. Give a datetime or timedelta, such as timezone.now()."
                )
        return lookup.get_prep_lookup(self)

    def reduce(self: Any) -> Any:  # Pickle cannot find this class by its name.
        return _blank, (lookup,), self.__getstate__()

    members = {"get_prep_lookup": get_prep_lookup, "__reduce__": reduce}
    return type(lookup.__name__, (lookup,), members)


def _blank(lookup: Any) -> Any:
    return object.__new__(_refusing_native_times(lookup))


def _is_native_time(expression: Any) -> bool:
    with suppress(AttributeError, FieldError):
        return isinstance(expression.output_field, models.DateField | models.DurationField)
    return False


class InstantField(Microseconds):
    """An aware `datetime` in UTC."""

    def to_python(self, value: Any) -> datetime | None:
        if isinstance(value, int):
            return clock.to_datetime(value)
        parsed: datetime | None = models.DateTimeField().to_python(value) if value else None
        return parsed

    def get_prep_value(self, value: Any) -> int | None:
        if isinstance(value, int):
            return value
        moment = self.to_python(value)
        return None if moment is None else clock.instant(moment)


class SpanField(Microseconds):
    """A `timedelta`."""

    def to_python(self, value: Any) -> timedelta | None:
        if isinstance(value, int):
            return clock.to_timedelta(value)
        return parse_duration(value) if isinstance(value, str) else value

    def get_prep_value(self, value: Any) -> int | None:
        if value is None or isinstance(value, int):
            return value
        return clock.span(self.to_python(value) or timedelta(0))


class IdField(models.UUIDField):
    """A column for any 128 bits.

    MariaDB's own UUID type refuses a quarter of all digests as invalid.
    """

    def db_type(self, connection: BaseDatabaseWrapper) -> str | None:
        return "char(32)" if connection.vendor == "mysql" else super().db_type(connection)

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        value = super().get_db_prep_value(value, connection, prepared)
        return getattr(value, "hex", value) if connection.vendor == "mysql" else value


class ExactCharField(CharField):
    """Text compared byte by byte, so that a plain index also serves `startswith`.

    On MySQL the field needs no collation, because the whole table compares byte by byte.
    """

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        collation = "C" if connection.vendor == "postgresql" else None
        return {**super().db_parameters(connection), "collation": collation}


@ExactCharField.register_lookup
class ExactStartsWith(StartsWith):
    def get_prep_lookup(self) -> Any:
        prefix = super().get_prep_lookup()
        return prefix if prefix is None or not self.rhs_is_direct_value() else str(prefix)

    def as_mysql(self, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        """Compare with a range instead of LIKE.

        MariaDB's range for LIKE ends at U+FFFF, so it would miss a key with an emoji.
        """
        if not self.rhs_is_direct_value():
            return self.as_sql(compiler, connection)
        column, params = compiler.compile(self.lhs)
        if not (stem := self.rhs.rstrip(chr(sys.maxunicode))):
            return f"{column} >= %s", (*params, self.rhs)
        after = stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))
        return f"({column} >= %s AND {column} < %s)", (*params, self.rhs, *params, after)

    def as_sqlite(self, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        """Compare with GLOB, because SQLite's LIKE ignores case."""
        if not self.rhs_is_direct_value():
            return self.as_sql(compiler, connection)
        column, params = compiler.compile(self.lhs)
        literal = "".join(f"[{char}]" if char in "*?[" else char for char in self.rhs)
        return f"{column} GLOB %s", (*params, f"{literal}*")


class IgnoresCase:
    """Makes a lookup ignore case on MySQL.

    Django leaves that to the collation, and the collation of Cadence's tables is exact.
    """

    def as_mysql(self: Any, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        if not self.rhs_is_direct_value():
            return self.as_sql(compiler, connection)
        column, params = self.process_lhs(compiler, connection)
        pattern, more = self.process_rhs(compiler, connection)
        return f"LOWER({column}) LIKE LOWER({pattern})", (*params, *more)


class FoldedExact(IgnoresCase, IExact):
    pass


class FoldedContains(IgnoresCase, IContains):
    pass


class FoldedStartsWith(IgnoresCase, IStartsWith):
    pass


class FoldedEndsWith(IgnoresCase, IEndsWith):
    pass


def keep_case_insensitive_lookups(model: type[models.Model]) -> None:
    for field in model._meta.fields:
        if isinstance(field, models.CharField | models.TextField):
            for lookup in (FoldedExact, FoldedContains, FoldedStartsWith, FoldedEndsWith):
                field.register_lookup(lookup)


def as_microseconds(column: str) -> Any:
    """Select a time column as its stored integer, which is much cheaper to read."""
    return models.ExpressionWrapper(models.F(column), output_field=models.BigIntegerField())
