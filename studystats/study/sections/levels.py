"""The names that a study and its analysis share. They are apart from the schema, which imports msgspec."""

ASSISTANCE, UNAIDED, AIDED = "assistance", "unaided", "aided"
AFTER_ANSWER, WITH_CASE, ON_REQUEST = "after", "with", "request"
