import pytest

GOOD = """\
sources:
  fridges: {type: tcp, listen: "127.0.0.1:5005"}
lookups:
  limits: {file: limits.csv, key: id, fields: {max: float}}
feeds:
  fridge:
    from: fridges
    format: json
    key: id
    fields:
      id: str
      temp: float
      door: bool
    enrich: {limit: {lookup: limits, by: id}}
    set: {excess: temp - limit.max}
    where: temp > -50
rules:
  warm:
    from: fridge
    when: excess > 0
    for: 5m
    message: "{key} is at {temp}"
  ajar: {from: fridge, when: door}
  stats: {from: fridge, window: {tumbling: 1m}, compute: {mean: mean(temp)}, when: mean > 8}
  twice: {from: fridge, pattern: [{step: a, when: door, times: 2}], within: 1m}
sinks:
  hook: {type: http, from: alerts, url: "http://127.0.0.1:9/", where: "severity == 'critical'"}
  log: {type: files, from: stats, format: jsonl, path: out/}
"""

# What is typed in place of what, and a word of the one fault that it must give.
SLIPS = {
    "source": ('"127.0.0.1:5005"', "nowhere", "not an address"),
    "source type": ("type: tcp", "type: tpc", "did you mean 'tcp'"),
    "lookup file": ("limits.csv", "limit.csv", "cannot load the lookup"),
    "lookup column": ("{max: float}", "{max: float, min: float}", "no column 'min'"),
    "feed's source": ("from: fridges", "from: fridgs", "did you mean 'fridges'"),
    "required key": ("    from: fridges", "    form: fridges", "did you mean 'from'"),
    "indentation": ("    key: id", "\tkey: id", "not tabs"),
    "format": ("format: json\n", "format: jsno\n", "did you mean 'json'"),
    "feed's key": ("    key: id", "    kye: id", "did you mean 'key'"),
    "fields": ("    fields:\n", "    feilds:\n", "did you mean 'fields'"),
    "field type": ("temp: float", "temp: flaot", "flaot"),
    "enrichment": ("lookup: limits", "lookup: limit", "did you mean 'limits'"),
    "set": ("temp - limit.max", "temp - limit.mx", "did you mean 'max'"),
    "bare part": ("temp - limit.max", "temp - max", "did you mean 'limit.max'"),
    "where": ("temp > -50", "temp > 'cold'", "compares a number with text"),
    "rule's key": ("when: excess", "wehn: excess", "did you mean 'when'"),
    "duration": ("for: 5m", "for: 5 minutes", "not a duration"),
    "message": ("{key} is", "{kee} is", "did you mean 'key'"),
    "rule's feed": ("ajar: {from: fridge", "ajar: {from: frige", "did you mean 'fridge'"),
    "window": ("tumbling: 1m", "tumbling: 0s", "cannot be zero"),
    "aggregate": ("mean(temp)", "mean(tmep)", "did you mean 'temp'"),
    "pattern": ("times: 2", "times: 0", "cannot be 0"),
    "sink": ("severity ==", "sevrity ==", "did you mean 'severity'"),
    "variable": ("http://127.0.0.1:9/", "${NO_SUCH_URL}", "NO_SUCH_URL is not set"),
}


@pytest.fixture
def check(write, headwater):
    write("limits.csv", "id,max\na,8\n")

    def run(text, options=""):
        write("site.yaml", text)
        return headwater(f"check -c site.yaml {options}")

    return run


def with_slips(*names):
    text = GOOD
    for name in names:
        text = text.replace(*SLIPS[name][:2], 1)
    return text


def line_of(name):
    return GOOD[: GOOD.index(SLIPS[name][0])].count("\n") + 1


def test_a_missing_plugin_is_called_missing(check):
    assert "nowhere.py does not exist" in check(f"{GOOD}plugins: [nowhere.py]").stderr


def test_a_misnamed_key_column_is_not_blamed_on_the_rows(check, write):
    write("named.csv", "fridge,max\na,8\n")
    said = check(GOOD.replace("limits.csv", "named.csv")).stderr
    assert "it has no column 'id'" in said
    assert "row 1" not in said


def test_a_good_config_passes(check):
    result = check(GOOD)
    assert (result.exit_code, result.objects, result.stderr) == (0, [], "site.yaml is good\n")


@pytest.mark.parametrize("slip", SLIPS)
def test_one_slip_gives_one_fault_with_its_line(check, slip):
    result = check(with_slips(slip))
    assert result.exit_code == 2
    (fault,) = result.objects
    assert SLIPS[slip][2] in f"{fault['problem']}; {fault['remedy']}"
    if slip != "lookup column":
        assert fault["line"] == line_of(slip)
    assert result.stderr.startswith(f"site.yaml:{fault['line']}: {fault['path']}")


def test_faults_of_every_stage_come_in_one_run(check):
    slips = ["source", "lookup file", "feed's source", "feed's key", "where", "duration"]
    slips += ["message", "rule's feed", "aggregate", "pattern", "sink"]
    assert [fault["line"] for fault in check(with_slips(*slips)).objects] == list(
        map(line_of, slips)
    )


def test_two_faults_in_one_feed_do_not_spread_to_its_rules(check):
    result = check(GOOD.replace("format: json\n", "format: []\n    max_ahead: soon\n"))
    assert [fault["path"] for fault in result.objects] == [
        "feeds.fridge.format",
        "feeds.fridge.max_ahead",
    ]


def test_a_warning_does_not_fail(check):
    result = check(GOOD.replace("times: 2", "times: [2, 5]"))
    assert result.exit_code == 0
    assert [(each["type"], each["line"]) for each in result.objects] == [("warning", 25)]


def test_what_a_shared_subscription_would_spoil_is_a_warning(check):
    config = """
        sources: {m: {type: mqtt, url: "mqtt://127.0.0.1", topics: $share/g/t/#}}
        feeds:
          f: {from: m, match: $share/g/t/+, key: id, fields: {id: str, n: int}, unique: [n]}
          g: {from: f, hold: true}
    """
    found = {each["path"]: each["remedy"] for each in check(config).objects}
    assert (list(found), found["feeds.f.match"]) == (
        ["feeds.f.match", "feeds.f.unique", "feeds.g.hold"],
        "write t/+",
    )
    assert len(check(config.replace("topics:", "edges: a, topics:")).objects) == 1
    with_births = check(config.replace("unique: [n]", "format: sparkplug")).objects
    assert "feeds.f.format" in [each["path"] for each in with_births]


def test_an_edge_needs_none_of_the_workers_variables(check):
    assert check(with_slips("variable"), "--for edge").exit_code == 0
    assert check(with_slips("variable"), "--for worker").exit_code == 2


@pytest.mark.parametrize(
    "text",
    ["a: [", "- 1", "just text", "feeds: 3", "rules: {a: 1}", "feeds: {a: {}}", "sources: [1]"],
)
def test_any_nonsense_is_a_fault_and_no_crash(check, text):
    result = check(text)
    assert result.exit_code == 2
    assert len(result.objects) == 1


def test_a_missing_config(write, headwater):
    result = headwater("check -c absent.yaml")
    assert result.exit_code == 2
    assert "absent.yaml: No such file" in result.stderr


@pytest.mark.parametrize(
    ("spoilt", "rule"),
    [
        ("from: fridges", "{from: [fridge, frige], when: door}"),
        ("excess: temp - limit.max", "{from: fridge, when: excess > 0, message: '{tmep}'}"),
    ],
)
def test_a_fault_beside_a_use_of_a_faulty_name_is_still_found(check, spoilt, rule):
    text = GOOD.replace(spoilt, f"{spoilt.partition(':')[0]}: {{a: b}}")
    result = check(text.replace("{from: fridge, when: door}", rule))
    assert [fault["path"].split(".")[:2] for fault in result.objects] == [
        ["feeds", "fridge"],
        ["rules", "ajar"],
    ]
