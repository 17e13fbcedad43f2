"""Grammars against jsonschema: what the masks allow is valid, and what is valid is allowed."""

import datetime
import decimal
import enum
import json
import random
import re
import uuid
from typing import Annotated, Literal

import pydantic
import pytest
from jsonschema import Draft7Validator, Draft202012Validator, FormatChecker, validators

FORMATS = FormatChecker(["date", "ipv4", "ipv6", "uuid", "email"])
for format_name, python_type in [
    ("date-time", pydantic.AwareDatetime),
    ("time", datetime.time),
    ("duration", datetime.timedelta),
]:
    read = pydantic.TypeAdapter(python_type).validate_python
    FORMATS.checks(format_name, ValueError)(
        lambda v, read=read: not isinstance(v, str) or read(v) is not None
    )


def is_valid(schema, value):
    kind = validators.validator_for(schema, default=Draft202012Validator)
    return kind(schema, format_checker=FORMATS).is_valid(value)


def text(**keywords):
    return {"type": "string", **keywords}


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Annotated[int, pydantic.Field(gt=0, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    weight: Annotated[float, pydantic.Field(gt=0.1, lt=99.5, description="kg")]


class Owner(pydantic.BaseModel):
    """Someone with pets."""

    id: uuid.UUID
    born: datetime.date | None = None
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]]
    scores: dict[Colour, int]
    place: tuple[float, bool]
    balance: decimal.Decimal
    friend: "Owner | None" = None


ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
ZOD_EMAIL += r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
ZOD = {
    "$schema": Draft7Validator.META_SCHEMA["$schema"],
    "definitions": {"a/b": {"type": ["integer", "null"], "minimum": -(2**53) + 1}},
    **record(
        mail=text(pattern=ZOD_EMAIL),
        pair={
            "type": "array",
            "minItems": 2,
            "items": [text(), {"$ref": "#/definitions/a~1b"}],
            "additionalItems": False,
        },
        again={"allOf": [{"$ref": "#/properties/pair/items/1"}], "description": "x"},
        maybe={"anyOf": [{"not": {}}, {"type": "boolean"}]},
    ),
}
INTEGER = {"type": "integer"}

# Each schema with values on both sides of it; jsonschema says which side.
CASES = [
    ({}, [None, 1.5e-7, 'é\n"\\🙂', [[], {}], {"a": {"b": [1, True]}}]),
    ({"type": "object"}, [{}, {"": 1, "é": [None]}, [], "x"]),
    ({"type": ["integer", "null"]}, [0, -12, None, 1.5, "1"]),
    (
        {"enum": ["a", "ab", 1, 12, None, [1, {"k": "v"}]]},
        ["a", "ab", "b", 1, 12, 2, None, [1, {"k": "v"}]],
    ),
    ({"enum": ["a", "abc", 3, 7, True], "maxLength": 2, "maximum": 5}, ["a", "abc", 3, 7, True]),
    ({"const": 2, "enum": [1, 2]}, [1, 2]),
    ({"type": "integer", "multipleOf": 7, "minimum": -30, "maximum": 100}, range(-40, 110)),
    (text(minLength=2, maxLength=4), ["a", "🙂", "ab", 'é\n🙂"', "abcde"]),
    (text(maxLength=0), ["", "a"]),
    (text(minLength=30, maxLength=60), ["x" * n for n in (29, 30, 60, 61)]),
    (text(pattern="^(ab)+$", minLength=3, maxLength=7), ["ab" * n for n in range(5)]),
    (text(pattern="b[0-9]", maxLength=6), ["b1", "aab1a", "aaaaab1", "b"]),
    (text(pattern=r'^[à-ÿ😀-🙏"\\\t]{2,3}$'), ["é😀", '"\\\t', "a😀", "é", "🙐é"]),
    (
        {"anyOf": [text(maxLength=2), text(pattern="^[a-z]+$"), {"const": "Hello you"}]},
        ["É!", "abcdef", "ABC", "Hello you"],
    ),
    (text(format="date"), ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2023-04-31"]),
    (text(format="date-time"), ["2024-12-31T23:59:59.25+05:30", "2024-12-31T24:00:00Z"]),
    (text(format="time"), ["08:30:00Z", "08:60:00Z"]),
    (text(format="duration"), ["P1Y2M3DT4H5M6S", "PT5M", "P2W", "P"]),
    (text(format="email"), ["a.b+c@x-y.example.org", "nobody"]),
    (text(format="hostname"), ["a-1.example.org"]),
    (text(format="uri"), ["https://example.org:80/a%20b?c=d#e"]),
    (text(format="ipv4"), ["192.168.0.255", "256.1.1.1", "01.1.1.1"]),
    (text(format="ipv6"), ["::", "::1", "1::", "a:b::c", "1:2:3:4:5:6:7:8", "1::2::3", "1:2"]),
    (text(format="uuid"), [str(uuid.UUID(int=7**40)), "123"]),
    (
        {"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 4},
        [[1] * n for n in range(6)],
    ),
    (
        {"type": "array", "prefixItems": [text(), INTEGER], "items": {"type": "null"}},
        [[], ["a"], ["a", 1, None], [1], ["a", 1, 1]],
    ),
    ({"type": "array", "prefixItems": [INTEGER, False]}, [[], [1], [1, 1]]),
    (
        record(["b"], a=INTEGER, b=text(), c=INTEGER),
        [{"b": ""}, {"a": 1, "b": "", "c": 2}, {"a": 1}, {"b": "", "d": 1}],
    ),
    (record([], a=text(minLength=2, maxLength=1), b=INTEGER), [{}, {"b": 1}, {"a": "x"}]),
    (
        record([], a=INTEGER, ab=INTEGER) | {"additionalProperties": text()},
        [{"a": 1, "abc": "", "b": ""}, {"a": ""}, {"b": 1}],
    ),
    (
        {"type": "object", "propertyNames": {"pattern": "^x", "maxLength": 3}, "required": ["x1"]},
        [{"x1": 1, "x": 2}, {"x1": 1, "y": 2}, {}],
    ),
    (
        record(v=INTEGER, next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        [{"v": 1, "next": {"v": 2, "next": None}}, {"v": 1, "next": {}}],
    ),
    (
        {"oneOf": [record(t={"const": 1}, v=text()), record(t={"const": 2}), INTEGER]},
        [{"t": 1, "v": ""}, {"t": 2}, {"t": 1}, 3],
    ),
    (
        {
            "type": "object",
            "allOf": [
                {"properties": {"a": {"type": "number"}}},
                {"properties": {"a": INTEGER}, "required": ["a"]},
            ],
        },
        [{"a": 1}, {"a": 1.5}, {}],
    ),
    (
        ZOD,
        [
            {"mail": mail, "pair": ["", None], "again": 1, "maybe": True}
            for mail in ("a.b@c.de", "a..b@c.de")
        ],
    ),
    (
        Owner.model_json_schema(),
        [
            Owner(
                id=uuid.UUID(int=1),
                pets=[Cat(lives=9), Dog(weight=3)],
                scores={Colour.GREEN: 1},
                place=(0.5, True),
                balance="1.50",
            ).model_dump(mode="json")
        ],
    ),
]


@pytest.fixture(params=["smollm2", "llama2"])
def each_tokenizer(request, driver):
    driver("load_tokenizer", folder=request.getfixturevalue(request.param))


@pytest.fixture
def one_tokenizer(driver, smollm2):
    driver("load_tokenizer", folder=smollm2)


def allows(driver, document):
    return driver("feed", ids=driver("encode", text=document)) is not None


def walk(driver, schema, seed, **options):
    answer = driver("walk", seed=seed, **options)
    assert bytes(answer["bytes"]).decode().endswith(answer["content"])
    value = json.loads(answer["content"])
    json.dumps(value, ensure_ascii=False).encode()  # no half of a surrogate pair
    assert is_valid(schema, value), (schema, answer["content"])


def test_random_answers_are_valid(driver, each_tokenizer):
    for schema, _ in CASES:
        driver("grammar", schema=schema)
        for seed in range(20):
            walk(driver, schema, seed)


def test_masks_equal_a_try_of_every_token(driver, each_tokenizer):
    runs = ["^[a-z ]{3,30}$", "^[^e]+$", "^(.{2}|.{6})$", "^[a-z]{2}.*", "^[a-z]{1,3}[a-f]?$"]
    strings = [text(pattern=run, **bound) for run in runs for bound in ({}, {"maxLength": 5})]
    either = {"anyOf": [text(pattern="^[a-m]{1,9}$"), text(pattern="^[g-z]{1,4}$")]}
    short = [schema for schema, _ in CASES if "format" not in json.dumps(schema)]
    for seed, schema in enumerate([*short, *strings, either, text(format="email")]):
        driver("grammar", schema=schema)
        walk(driver, schema, seed, audit=True)


def test_documents_are_allowed_exactly_if_valid(driver, each_tokenizer):
    for schema, values in CASES:
        driver("grammar", schema=schema)
        styles = [{}] if "enum" in schema else [{}, {"indent": 2}, {"separators": (",", ":")}]
        for value in values:
            for style in styles:
                document = json.dumps(value, ensure_ascii=False, **style)
                assert allows(driver, document) == is_valid(schema, value), (schema, document)
            if schema.get("type") == "string":
                assert allows(driver, json.dumps(value)) == is_valid(schema, value), value


def test_text_that_is_not_json_is_refused(driver, one_tokenizer):
    driver("grammar", schema={})
    for document in ["", "01", "1.", "-", "[1,]", "[1 2]", '{"a"}', "{,}", '"\\x"', "[]]", "NaN"]:
        assert not allows(driver, document), document


def test_number_bounds(driver, one_tokenizer):
    rng = random.Random(1)
    edges = [0, 1, -1, 9, 10, 100, -273, 0.1, -0.05, 0.25, 1.5, -1.5, 99.99, 1e-5, 12345.678]
    probes = edges + [e + d for e in edges for d in (1, -1, 0.001, -0.001)]
    for seed in range(80):
        low, high = sorted(rng.sample(edges, 2))
        bounds = {
            rng.choice(["minimum", "exclusiveMinimum"]): low,
            rng.choice(["maximum", "exclusiveMaximum"]): high,
        }
        schema = {"type": rng.choice(["integer", "number"])}
        schema |= dict(rng.sample(sorted(bounds.items()), rng.choice([1, 2, 2])))
        if "error" in driver.reply("grammar", schema=schema):
            assert not any(is_valid(schema, probe) for probe in probes), schema
            continue
        walk(driver, schema, seed)
        for probe in probes:
            document = format(decimal.Decimal(repr(probe)), "f").removesuffix(".0")
            assert allows(driver, document) == is_valid(schema, probe), (schema, document)


def test_a_decimal_that_rounds_to_an_exclusive_bound_is_refused(driver, one_tokenizer):
    driver("grammar", schema={"type": "number", "exclusiveMaximum": 1})
    assert allows(driver, "0.9999999999999999")
    assert not allows(driver, "0.99999999999999999")


def random_pattern(rng, depth=0):
    def piece():
        atoms = ["a", "b", "1", ".", "[ab]", "[^a]", r"\d", r"\W", "[0-a-]", r"\x2d"]
        atom = f"({random_pattern(rng, depth + 1)})" if depth < 2 and rng.random() < 0.2 else None
        return (atom or rng.choice(atoms)) + rng.choice(
            ["", "", "", "*", "+", "?", "{2}", "{1,2}?", "{2,}"]
        )

    def branch():
        pieces = "".join(piece() for _ in range(rng.randint(0, 3)))
        return rng.choice(["", "^"][: 2 - bool(depth)]) + pieces + rng.choice(["", "", "$"])

    return "|".join(branch() for _ in range(rng.randint(1, 2)))


def test_patterns_equal_pythons(driver, one_tokenizer):
    rng = random.Random(2)
    for _ in range(200):
        pattern = random_pattern(rng)
        driver("grammar", schema={"type": ["string", "null"], "pattern": pattern})
        for _ in range(25):
            word = "".join(rng.choices("ab1-", k=rng.randint(0, 5)))
            assert allows(driver, f'"{word}"') == bool(re.search(pattern, word)), (pattern, word)


def test_refusals_name_the_place(driver, one_tokenizer):
    for inner, place, reason in [
        ({"uniqueItems": True}, "/uniqueItems", "not enforced"),
        ({"patternProperties": {}}, "/patternProperties", "not enforced"),
        ({"maxlength": 1}, "/maxlength", "not enforced"),
        ({"format": "colour"}, "/format", "not enforced"),
        ({"multipleOf": 0.5}, "/multipleOf", "whole numbers"),
        ({"minLength": -1}, "/minLength", "whole number"),
        ({"type": "text"}, "/type", "must be"),
        ({"items": 3}, "/items", "must be a schema"),
        ({"pattern": r"(a)\1"}, "/pattern", r"\1"),
        ({"pattern": "a(?=b)"}, "/pattern", "look-around"),
        ({"pattern": "[a"}, "/pattern", "ends"),
        ({"$ref": "#/$defs/gone"}, "/$ref", "nothing"),
        ({"$ref": "other.json"}, "/$ref", "start with #/"),
        ({"$ref": "#/properties/x"}, "", "loop"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "/oneOf", "0 and 1"),
        ({"const": [1], "minItems": 2}, "/minItems", "beside enum or const"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "", "no value"),
        (text(pattern="^(ab)+$", minLength=3, maxLength=3), "", "no value"),
        ({"enum": []}, "", "no value"),
        (record(y=False), "", "no value"),
        (record(y={"$ref": "#/properties/x"}), "", "no value"),
    ]:
        error = driver.error("grammar", schema=record(ok=INTEGER, x=inner))
        assert error.startswith(f"schema: #/properties/x{place}: ") and reason in error, error


def test_huge_schemas_are_refused(driver, one_tokenizer):
    doubling = {f"d{i}": {"allOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(30)}
    for schema in [
        text(pattern="a.{40}$"),
        text(pattern="((a{1000}){1000}){1000}"),
        text(minLength=10**12),
        {"type": "array", "minItems": 10**9},
        {"$ref": "#/$defs/d0", "$defs": doubling | {"d30": INTEGER}},
        {"allOf": [{"anyOf": [{"minLength": i}, {"maxLength": i}]} for i in range(40)]},
    ]:
        assert "too large" in driver.error("grammar", schema=schema)
    assert "1 MiB" in driver.error("grammar", schema={"description": "x" * 2**20})
    assert "64 deep" in driver.error("grammar", schema=text(pattern="(" * 100_000))


def test_large_schemas_that_people_write_compile(driver, one_tokenizer):
    fields = {f"field_{i}": text(maxLength=i) for i in range(1000)}
    tagged = [record(text=text(), kind={"const": i}) for i in range(100)]
    for schema in [
        record([], **fields),
        {"enum": [f"value number {i}" for i in range(5000)]},
        {"oneOf": tagged},
        text(pattern="^.{1,2000}$"),
    ]:
        driver("grammar", schema=schema)
        walk(driver, schema, 0)


def random_schema(rng, depth=0):
    def inner():
        return random_schema(rng, depth + 1)

    def some(make):
        return [make() for _ in range(rng.randint(1, 3))]

    def constant():
        return rng.choice([0, 1, 2.5, "", "a", "ab", None, True])

    keywords = {
        "type": lambda: rng.sample(["null", "integer", "number", "string", "array", "object"], 2),
        "enum": lambda: some(constant),
        "pattern": lambda: rng.choice(["a", "^[ab]*$", "b$"]),
        "required": lambda: rng.sample("abc", 1),
    }
    for bound in ["minimum", "exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems"]:
        keywords[bound] = lambda: rng.randint(0, 3)
    if depth < 3:
        keywords |= dict.fromkeys(["anyOf", "allOf", "oneOf", "prefixItems"], lambda: some(inner))
        keywords["items"] = lambda: rng.choice([inner(), {"$ref": "#"}])
        keywords["additionalProperties"] = lambda: rng.choice([inner(), False])
        keywords["properties"] = lambda: {name: inner() for name in rng.sample("abc", 2)}
    chosen = rng.sample(sorted(keywords), rng.randint(1, 4))
    return {keyword: keywords[keyword]() for keyword in chosen}


def test_random_schemas_give_valid_answers(driver, one_tokenizer):
    rng = random.Random(3)
    compiled = 0
    for _ in range(400):
        schema = random_schema(rng)
        if error := driver.reply("grammar", schema=schema).get("error"):
            assert re.search("no value|oneOf|too large", error), (schema, error)
            continue
        compiled += 1
        for seed in range(5):
            walk(driver, schema, seed)
    assert compiled > 200
