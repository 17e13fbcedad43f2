"""Varied schemas whose answers have a bounded length, so that any model finishes them."""


def record(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


def text(most, **keywords):
    return {"type": "string", "maxLength": most} | keywords


def between(low, high, kind="integer"):
    return {"type": kind, "minimum": low, "maximum": high}


def several(item, least, most):
    return {"type": "array", "items": item, "minItems": least, "maxItems": most}


SCHEMAS = {
    "person": record(name=text(20, minLength=1), age=between(0, 120), alive={"type": "boolean"}),
    "review": record(mood={"enum": ["good", "bad", "so-so", None, 0]}, why=text(60)),
    "route": {"$defs": {"point": record(x=between(-90, 90), y=between(-1.5, 2.25, "number"))}}
    | record(stops=several({"$ref": "#/$defs/point"}, 1, 3)),
    "shape": {
        "anyOf": [
            record(kind={"const": "circle"}, radius={"type": "number", "exclusiveMinimum": 0}),
            record(kind={"const": "square"}, side=between(5, 500) | {"multipleOf": 5}),
        ]
    },
    "contact": record(
        phone={"type": "string", "pattern": r"^\+[0-9]{1,3}( [0-9]{2,4}){2}$"},
        code=text(8, pattern="^[A-Z]{2}-(é|[a-z])+$"),
    ),
    "event": record(
        day={"type": "string", "format": "date"}, id={"type": "string", "format": "uuid"}
    ),
    "settings": record(theme=text(10) | {"type": ["string", "null"]}, size=between(8, 72))
    | {"required": ["size"]},
    "matrix": several(several(between(-9, 9), 2, 2), 1, 3),
    "pair": {"type": "array", "prefixItems": [text(12), {"type": "number"}], "items": False},
    "order": record(
        buyer=record(city=text(16)), lines=several(record(item=text(12), count=between(1, 9)), 0, 2)
    ),
}


def response_format(name):
    return {"type": "json_schema", "json_schema": {"name": name, "schema": SCHEMAS[name]}}
