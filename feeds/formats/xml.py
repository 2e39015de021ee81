"""The format `xml`: an element's attributes and children are a record's fields."""

from collections import Counter
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, tostring

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from feeds.fields.cells import SenderRecord, path_steps
from feeds.formats.base import ORIGIN, Format, FormatRequest, Undecodable, shared
from feeds.formats.text import to_text, trim
from models.config.formats import XmlOptions
from models.readings import Meta

MAX_DEPTH = 200
MAX_ELEMENTS = 1_000_000
DECLARES_ENTITIES = "the XML declares entities, which are refused; write them out"


class _LimitedTree(TreeBuilder):
    """An XML tree builder that limits the depth and the number of elements.

    It also drops namespaces, so that a field is found by its plain name.
    """

    depth = count = 0

    def start(self, tag: Any, attributes: dict[Any, Any], /) -> Element:
        self.depth += 1
        self.count += 1
        if self.depth > MAX_DEPTH:
            raise Undecodable(f"the XML is nested over {MAX_DEPTH} deep")
        if self.count > MAX_ELEMENTS:
            raise Undecodable(f"the XML has over {MAX_ELEMENTS:,} elements; send smaller files")
        return super().start(_plain(tag), {_plain(k): v for k, v in attributes.items()})

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(_plain(tag))


def _plain(name: str) -> str:
    return name.rpartition("}")[2]


def xml_text(payload: bytes) -> str:
    # Valid UTF-8 outranks the declaration, which is often left over from a template.
    return trim(to_text(payload, likely=["utf-8"]))


def parse_xml(payload: bytes) -> Element:
    parser = DefusedXMLParser(target=_LimitedTree())
    try:
        parser.feed(xml_text(payload))
        root: Element = parser.close()
    except DefusedXmlException:
        raise Undecodable(DECLARES_ENTITIES) from None
    except (ParseError, ValueError) as error:
        raise Undecodable(f"not valid XML: {error}") from None
    return root


def build(request: FormatRequest) -> Format:
    options: XmlOptions = request.options or XmlOptions()
    wanted = {path_steps(source)[0].lower() for source in request.wanted}

    def read(payload: bytes, meta: Meta) -> Iterator[SenderRecord]:
        root = parse_xml(payload)
        tag = options.records.rpartition("/")[2] if options.records else _record_tag(root, wanted)
        if not any(element.tag.lower() == tag.lower() for element in root.iter()):
            raise Undecodable(f"the XML has no <{tag}> element")
        return _records(root, tag, {})

    return Format(read, any_case=True, alone=_alone)


def _alone(record: SenderRecord) -> bytes:
    element, around = record[ORIGIN]
    outer = Element("around", {name: value for name, value in around.items() if value})
    outer.append(element)
    return bytes(tostring(outer, encoding="utf-8"))


def _record_tag(root: Element, wanted: set[str]) -> str:
    """The kind of element that holds most of the fields, counting those that it inherits."""
    if not wanted:
        return _repeated_tag(root)
    scores: dict[str, int] = {}

    def score(element: Element, inherited: set[str]) -> None:
        names = {*element.attrib, *(child.tag for child in element)}
        if own := {name.lower() for name in names} & wanted:
            scores[element.tag] = max(scores.get(element.tag, 0), len(own | inherited))
        for child in element:
            if len(child) or child.attrib:
                score(child, own | inherited)

    score(root, set())
    if not scores:
        raise Undecodable(f"no element of <{root.tag[:40]}> holds any of the feed's fields")
    counts = Counter(element.tag for element in root.iter())
    return max(scores, key=lambda tag: (scores[tag], counts[tag]))


def _repeated_tag(root: Element) -> str:
    """With no fields to go by: the outermost element that repeats, or else the root."""
    for parent in root.iter():
        seen = set()
        for child in parent:
            if len(child) or child.attrib:
                if child.tag in seen:
                    return child.tag
                seen.add(child.tag)
    return root.tag


def _records(element: Element, tag: str, around: dict[str, Any]) -> Iterator[SenderRecord]:
    """Each record also gets the attributes and plain children of the elements around it."""
    if element.tag.lower() == tag.lower():
        yield around | _fields(element) | {ORIGIN: (element, around)}
        return
    plain = {child.tag: _text(child) for child in element if not len(child) and not child.attrib}
    around = shared(around | element.attrib | plain)
    for child in element:
        if len(child) or child.attrib or child.tag == tag:
            yield from _records(child, tag, around)


def _fields(element: Element) -> dict[str, Any]:
    children: dict[str, list[Any]] = {}
    for child in element:
        nested = len(child) or (child.attrib and not _text(child))
        children.setdefault(child.tag, []).append(_fields(child) if nested else _text(child))
    fields: dict[str, Any] = dict(element.attrib)
    fields |= {tag: values if len(values) > 1 else values[0] for tag, values in children.items()}
    # A plain child stays its text, so its attributes go beside it: `temp` and `temp.unit`.
    for child in element:
        if isinstance(fields[child.tag], str):
            fields |= {f"{child.tag}.{name}": value for name, value in child.attrib.items()}
    if not len(element) and (text := _text(element)):
        fields.setdefault(element.tag, text)
    return fields


def _text(element: Element) -> str | None:
    return (element.text or "").strip() or None
