"""Records of NAME.readings, from items."""

from models.packs import Pack
from models.stored_packs import PACK


def packed(items):
    return PACK.encode(Pack.of(items))
