"""Each call raises ValueError for damaged input. Rows are read with `cursor.columns_of`."""

_Data = bytes | memoryview

# How a form's value is stored. Any lower number is a fixed size.
LEB: int
LEB_AND_4: int
STRING: int
BLOCK: int  # its length comes first, in LEB128 or in so many bytes
BLOCK1: int
BLOCK2: int
BLOCK4: int
INDIRECT: int  # its real form comes first
UNKNOWN: int

def abbreviation_offsets(section: _Data, start: int, /) -> bytes:
    """For each code of the table at `start`, where its abbreviation's tag is, or 0. In 64 bits."""

def entries_with_code(
    info: _Data, start: int, end: int, abbreviations: _Data, offsets: _Data, storage: bytes, /
) -> bytes:
    """A row for each function and inlined call of a unit that has addresses: its offset, how many
    of the others enclose it, and whether it is inlined. `storage` is indexed by form."""

def run_line_program(
    program: _Data, operand_counts: _Data, step: int, line_base: int, line_range: int, /
) -> tuple[bytes, bytes]:
    """The line table's rows: address, file and line. Then a row for each *sequence* of those, in
    which the addresses rise: the address of its end, its first row, and the row after its last."""
