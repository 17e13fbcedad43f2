"""The template language against Jinja, set up as transformers sets it up."""

import random

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [
    {"role": "system", "content": "  Be brief.\u3000\n"},
    {"role": "user", "content": 'Héllo wörld, it\'s <b>"me"</b>\r\n\n\ttwo\x7f\x01 🙂\xa0', "n": 2},
    {"role": "assistant", "content": "<think>a</think>\n\nb", "meta": {"z": 1, "items": [1.5]}},
]

EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 // 2, -7 // 2, 7 % -3, -7 % 3, 7 / 2
2 ** 3 ** 2, -2 ** 2, 2 ** -1, 7.5 // 2, -7.5 % 2
1.0, 1e16, 1e15, 1e-4, 1.5e-5, 0.1 + 0.2, 1_000, 123456789.125, true + 1, +3
'a' ~ 1 ~ none ~ missing ~ [1], 'a' 'b', 'ab' * 2, 2 * [0], 'a' * -1, (1,) + (2,), ()
'\n\t\\ \' \x41\u00e9\U0001F642\101 \q', "}} %} {{", {'a': {'b': 1}}
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 == true, 'a' != false, [1, 2] < [1, 3], [1] <= [1], (1,) == [1]
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, {'a': 1, 'b': 2, 'a': 3}, {1: 'x'}[1], missing == none
'a' in 'cat', '' in '', 1 in [1], 'role' in m, 'x' not in m, 1 in missing, not 1 in [2]
0 or 'x', 1 and [], none or missing or 0, not none, 'a' if false, 1 if 0 else 2 if 0 else 3
messages, m.missing, none.x, messages[9], messages[-1].role, messages.0.role, m['n'], tools
s[1], s[-2], s[1:5], s[::-1], s[:-1], s[5:2], s[-99:99:3], s[9:1:-2], ''[:], messages[1:][0].n
[1, 2, 3][::-1], [1, 2, 3][5:], [1, 2, 3][-2:], (1, 2, 3)[:1], [[1, 2]].0.1
m.get('n'), m.get('x'), m.get('x', 5), m.keys()|list, m.values()|list, m.items()|list
messages[2].meta['items'], messages[2].meta.items is callable, dict(a=1, b=[2])
s.strip(), s.lstrip('Hé'), s.rstrip('\xa0🙂')
messages[0].content.strip(), '  '.strip(), 'aa'.strip('a')
s.split(), s.split(' '), s.split(' ', 1), s.rsplit(' ', 2), ' a b  c '.split(none, 1), ''.split()
' a b  c '.rsplit(maxsplit=1), 'aaa'.rsplit('aa')
''.split(','), s.splitlines(), s.splitlines(true)
s.startswith('Hé'), s.endswith(('x', '\xa0')), s.find('w'), s.rfind('b'), s.find('?'), s.count('l')
s.upper(), s.lower(), s.title(), s.capitalize(), s|title, s|upper, s|lower, s|capitalize
s.replace('l', 'LL'), s.replace('l', '', 1), s|replace('é', 1)
'-'.join(['a', 'b']), ','.join('ab')
s.removeprefix('Hé'), s.removesuffix('x'), '12'.isdigit()
'1a'.isdigit(), ''.isspace(), ' '.isspace()
'{} {{}} {}'.format(1, 'a'), '{1}{0}{x}'.format('a', [2], x=none), '%s: %d%% %r' % ('a', 1, 'b')
'%s-%s'|format(1, 2), '%s' % [1], s|length, m|count
missing|length, s|list, m|list, s|e|string|list
messages|tojson, m|tojson(indent=2), [[], {}, [{}]]|tojson(indent=4), [1]|tojson(indent=0)
m|tojson(ensure_ascii=true), m|tojson(sort_keys=true, separators=(',', ':'))
{1: (none, true)}|tojson
missing|default('d'), none|default('d'), ''|d('d', true), missing|trim, 5|trim, 'xax'|trim('x')
messages|map(attribute='role')|join(', '), messages|join('/', attribute='n'), [1, none]|join
messages|map(attribute='n', default=0)|sum, ['a ']|map('trim')|list
['a']|map('replace', 'a', 'b')|list
messages|selectattr('role', 'equalto', 'user')|list, messages|rejectattr('n')|list|length
messages|selectattr('meta', 'defined')|map(attribute='meta.items.0')|list, none|select|list
[0, 1, 2]|select|list, [1, 2, 3]|reject('odd')|list
[1, 2]|select('in', [2])|list, [1, 2]|select('>', 1)|list
['b', 'A', 'a']|sort, ['b', 'A', 'a']|sort(true), ['b', 'B']|sort(case_sensitive=true), m|dictsort
messages|sort(attribute='role')|first
{'a': 2, 'b': 1}|dictsort(by='value'), ['a', 'A', 'b']|unique|list
[2, 3, 1]|max, [2, 3, 1]|min, []|first, 'ab'|last, 'ab'|reverse, [1, 2]|reverse|list, m|items|list
'12'|int, ' 1.9 '|int, 'x'|int, 'x'|int(7), -1.9|int
none|int, '1e3'|float, 1|float, -3|abs, -1.5|abs
s|indent, s|indent(2, true), s|indent('> ', blank=true), 'a\n'|indent, 1|string + 'a'
range(3)|list, range(5, 0, -2)|list, range(2, 2)|list
strftime_now('%Y %%'), strftime_now is defined
1 is number, 1.0 is integer, true is boolean, 1 is true, false is false, none is none, 1.0 is float
s is iterable, m is sequence, 1 is iterable, missing is iterable, none is iterable, m is mapping
missing is undefined, m.x is not defined, 4 is divisibleby 2
3 is even, 1 is eq 1, 0 is sameas false
""".strip().splitlines()

TEMPLATES = [
    "{% for x in 'abc' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2) }}{% endfor %}",
    "{% for x in range(9) if x is odd %}{{ x }}{{ loop.last }}{% else %}no{% endfor %}",
    "{% for x in missing %}{{ x }}{% else %}no{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% set p, q = 1, 2 %}{{ q }}",
    "{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 3 %}{% break %}{% endif %}"
    "{% for y in range(2) %}{{ x }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set a = 0 %}{% for x in [1, 2] %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
    "{% if true %}{% set a = 1 %}{% endif %}{{ a }}",
    "{% set ns = namespace({'b': 1}, a=0) %}{% for x in [1, 2] %}{% set ns.a = ns.a + x %}"
    "{% endfor %}{{ ns.a, ns['b'], ns.c }}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c, g }}{% endmacro %}{% set g = 5 %}"
    "{{ f(1) }}{{ f(1, c=2)|upper }}{{ f(b=1, a=2) }}{{ f(1, missing) }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{{ x }}{% endmacro %}"
    "{% for x in [7] %}{{ f(30) }}{% endfor %}",
    "{% set a %} x{% set b = 1 %}{{ b }} {% endset %}[{{ a }}{{ b }}]"
    "{% set c | trim | upper %} y {% endset %}{{ c }}",
    "{% filter replace('a', 'b') | upper %}a{{ 1 }}{% endfilter %}",
    "{% for m in messages %}\n  {% generation %}\n{{ m.role }}{% endgeneration %}\n{% endfor %}",
    "a\n  {% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d{{ 1 }}",
    "{ {{ 1 }} } %} }} {#- {{ x }} -#} \r\n a\rb{# c #}\n\n",
    "{% if false %}{{ 1|no_such_filter }}{% endif %}{{ 2 }}",
]

FAULTS = [
    "{{ missing.x }}",
    "{{ missing + 1 }}",
    "{{ 'a' + 1 }}",
    "{{ 'a' + none }}",
    "{{ 1 // 0 }}",
    "{{ 1 < 'a' }}",
    "{{ none|length }}",
    "{{ 1 in 'a' }}",
    "{{ missing|tojson }}",
    "{{ missing() }}",
    "{{ messages.append(1) }}",
    "{{ 1|no_such_filter }}",
    "{{ 1 is no_such_test }}",
    "{% for x in none %}{{ x }}{% endfor %}",
    "{% set a, b = [1] %}{{ a }}",
    "{% set messages.x = 1 %}{{ 1 }}",
    "{% macro f() %}{% endmacro %}{{ f(1) }}",
    "{{ 1",
    "{{ 'a }}",
    "{{ (1 }}",
    "{{ }}",
    "{{ 1 }}{# x",
    "{% if 1 %}{{ 1 }}",
    "{{ 1 }}{% endif %}",
    "{{ 1 }}{% break %}",
    "{{ 1 }}{% include 'x' %}",
]

DOUBLE = "{% set ns = namespace(x=START) %}{% for i in range(N) %}{% set ns.x = NEXT %}{% endfor %}"


def grow(start, times, step, then="{{ 1 }}"):
    return DOUBLE.replace("START", start).replace("NEXT", step).replace("(N)", f"({times})") + then


UNBOUNDED = {
    "loops": "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{{ '' }}{% endfor %}"
    "{% endfor %}",
    "range": "{{ range(10 ** 12) }}",
    "recursion": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "repeated text": "{{ 'a' * 10 ** 15 }}",
    "repeated list": "{{ ([0] * 10 ** 5) * 10 ** 5 }}",
    "power": "{{ 9 ** 999 }}",
    "indent": "{{ [[[1]]]|tojson(indent=10 ** 12) }}",
    "doubled text": grow("'a'", 99, "ns.x + ns.x"),
    "deep value": grow("[]", 99999, "[ns.x]"),
    "shared value": grow("[]", 99, "[ns.x, ns.x]", "{{ ns.x == ns.x }}"),
    "cycle": grow("0", 1, "ns", "{{ ns }}"),
    "brackets": "{{ " + "(" * 100_000 + " }}",
    "operators": "{{ " + "1+" * 100_000 + "1 }}",
    "signs": "{{ 0 " + "- " * 100_000 + "1 }}",
    "blocks": "{% if 1 %}" * 50_000 + "{{ 1 }}",
    "size": "{{ 1 }}" * 200_000,
}


def reference(source):
    return render_jinja_template([MESSAGES], chat_template=source)[0][0]


@pytest.fixture
def attempt(driver, tmp_path):
    def run(source):
        (tmp_path / "chat_template.jinja").write_bytes(source.encode())
        reply = driver.reply("load_template", folder=tmp_path)
        return reply if "error" in reply else driver.reply("render", messages=MESSAGES)

    return run


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions(attempt, expression):
    source = "{% set m = messages[1] %}{% set s = m.content %}{{ " + expression + " }}"
    assert attempt(source) == {"result": reference(source)}


@pytest.mark.parametrize("source", TEMPLATES)
def test_statements(attempt, source):
    assert attempt(source) == {"result": reference(source)}


@pytest.mark.parametrize("source", FAULTS)
def test_what_fails_in_jinja_fails_with_its_line(attempt, source):
    with pytest.raises(Exception):  # noqa: B017 (Jinja lets Python's own errors through)
        reference(source)
    assert "line 3" in attempt("\n\n" + source)["error"]


def test_random_white_space_control(attempt):
    rng = random.Random(0)

    def space():
        return "".join(rng.choices([" ", "\t", "\n", "\r\n", "\xa0", "x"], k=rng.randrange(4)))

    def tag(bracket, inside):
        left, right = rng.choice(["", "", "-", "+"]), rng.choice(["", "", "-", "+"])
        if bracket == "{":
            return f"{space()}{{{{{left} {inside} {right.strip('+')}}}}}{space()}"
        return f"{space()}{{{bracket}{left} {inside} {right}{bracket}}}{space()}"

    for _ in range(400):
        middle = [tag("{", "1"), tag("#", "note"), tag("%", "set a = 1")]
        rng.shuffle(middle)
        source = tag("%", "if true") + "".join(middle) + tag("%", "endif")
        assert attempt(source) == {"result": reference(source)}, ascii(source)


@pytest.mark.parametrize("name", UNBOUNDED)
def test_unbounded_work_is_refused(attempt, name):
    error = attempt(UNBOUNDED[name])["error"]
    assert any(word in error for word in ("limit", "too deeply", "overflow", "can be written"))
