"""Telling a GraphQL query, which only reads, from whatever else has a field called `query`."""

import functools
import re
from typing import Any

MAX_TOKENS = 20_000

_REQUEST_FIELDS = frozenset({"query", "variables", "operationName", "extensions", "id"})
# `{call purge}` runs a procedure in ODBC and JDBC, and also parses as a query for two fields.
_MAY_BE_QUERY = re.compile(r"\s*(\{(?!\s*(?i:call)\s+\w)|#|query\b|fragment\b)")


def is_query(fields: list[tuple[str, Any]]) -> bool:
    """Is this JSON object a GraphQL request, and nothing else, whose every operation is a query?"""
    texts = [value for key, value in fields if key == "query"]
    return (
        bool(texts)
        and all(key in _REQUEST_FIELDS for key, _ in fields)
        and all(isinstance(text, str) and _MAY_BE_QUERY.match(text) and _only_reads(text) for text in texts)
    )


@functools.lru_cache(maxsize=16)  # a page polls with the same few
def _only_reads(text: str) -> bool:
    # Loaded only for the sites that speak GraphQL.
    from graphql import FragmentDefinitionNode, GraphQLSyntaxError, OperationType, parse

    try:
        definitions = parse(text, no_location=True, max_tokens=MAX_TOKENS).definitions
    except (GraphQLSyntaxError, RecursionError):
        return False
    operations = [each for each in definitions if not isinstance(each, FragmentDefinitionNode)]
    return {getattr(each, "operation", None) for each in operations} == {OperationType.QUERY}
