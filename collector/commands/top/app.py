"""The screen: processes, the chosen one's sites, and the chosen site's stack.

A target's text reaches a widget only as a Text object. A string would be read as markup.
"""

import asyncio
import contextlib
import signal
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import DataTable, Footer, Input, Static

from collector.analysis.whole_program import program_in
from collector.base.errors import UserError
from collector.base.text import age, counted, fit, printable
from collector.client import loading
from collector.commands.top import columns, listing, texts
from collector.commands.top.columns import Row
from collector.commands.top.feed import Feed, Overview, ProcessSites
from collector.views.caveats import caveats
from collector.views.text import status

Result = TypeVar("Result")

# A large process is fetched less often, so that watching it does not keep the daemon busy.
_PAUSE_PER_WORK = 2
_TYPING_SECONDS = 0.15  # a search of many sites is too slow to repeat at every letter
_STALE_SECONDS = 3  # a daemon that takes this long to list its processes has stalled
_NOTICE_SECONDS = 30
_WIDE = 110
_DOMAIN_WIDTH, _NARROWEST_NAME = 12, 24
_PADDING, _SCROLLBAR = 2, 1  # the columns that they take, in a table
_NOBODY = f"No process is seen; {loading.HOW_TO_START}\nIf one is missing: itt-collector doctor PID"


async def _in_background(work: Callable[[], Result]) -> Result:
    return await asyncio.wrap_future(loading.in_background(work))


def _departure(id_: str) -> str:
    """Says why the screen has moved on from the entry that was chosen."""
    if (program := program_in(id_)) is None:
        return f"The process {printable(id_)} has gone. The daemon has no figures of it."
    return f"{printable(program)} no longer has several processes to add up."


class Table(DataTable[Text]):
    """A table that is refilled at each refresh, and keeps its cursor on the same item."""

    def __init__(self, id_: str) -> None:
        super().__init__(id=id_, cursor_type="row")
        self._items: Sequence[Hashable] = ()

    @property
    def chosen(self) -> Hashable | None:
        return self._items[self.cursor_row] if self.cursor_row < len(self._items) else None

    def choose(self, item: Hashable | None) -> None:
        if item in self._items:
            self.move_cursor(row=self._items.index(item))

    def refill(
        self, headings: list[Text], rows: dict[Hashable, list[Text]], keep: Hashable | None
    ) -> None:
        left, top, self._items = self.scroll_x, self.scroll_y, list(rows)
        with self.prevent(DataTable.RowHighlighted):
            self.clear(columns=True)
            for index, heading in enumerate(headings):
                cells = [heading, *(row[index] for row in rows.values())]
                self.add_column(heading, width=max(cell.cell_len for cell in cells))
            self.add_rows(rows.values())
            self.scroll_x = self.scroll_target_x = left
            self.scroll_y = self.scroll_target_y = top
            self.move_cursor(row=self._items.index(keep) if keep in rows else 0, scroll=False)


class StackPane(VerticalScroll):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "app.zoom", show=False)]


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "#sites"
    CSS = """
    #source { height: auto; padding: 0 1; background: $primary; color: $text; }
    .stale #source { background: $error; }
    .stale Table, .stale #frames, .stale #answer, .stale #caveats { text-opacity: 55%; }
    #answer { height: auto; max-height: 3; padding: 0 1; text-style: bold; }
    #processes { height: auto; max-height: 25%; min-height: 2; }
    #caveats { height: auto; max-height: 3; padding: 0 1; color: $text-warning; }
    #sites { height: 2fr; }
    #stack { height: 1fr; min-height: 4; padding: 0 1; }
    #sites, #stack { border-top: solid $secondary; border-title-color: $text; }
    #sites:focus, #stack:focus { border-top: solid $accent; }
    Table, #stack { scrollbar-size: 0 1; }
    Table:blur > .datatable--cursor { background: $primary 35%; }
    #search { display: none; height: 1; border: none; }
    .searching #search { display: block; }
    .zoomed #answer, .zoomed #processes, .zoomed #sites { display: none; }
    """
    # With priority, keys act in the order typed, also when a slow link delivers them together.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, action, label, show=bool(label), priority=True)
        for key, action, label in (
            ("q", "quit", "Quit"),
            ("ctrl+c", "interrupt", ""),
            ("s", "next_order", "Sort"),
            *((each.key, f"order({index})", "") for index, each in enumerate(columns.COLUMNS)),
            ("n", "next_process", "Next"),
            ("w", "toggle_workers", "Workers"),
            ("slash", "search", "Search"),
            ("z", "reset_growth", "Zero growth"),
            ("space", "freeze", "Freeze"),
            ("escape", "leave", ""),
        )
    ]

    def __init__(self, feed: Feed, overview: Overview, interval: float) -> None:
        super().__init__()
        self.animation_level = "none"  # an animation would be slow over SSH
        self._feed, self._overview, self._interval = feed, overview, interval
        self._process_id: Hashable | None = None
        self._sites: ProcessSites | None = None
        self._rows: dict[Hashable, Row] = {}
        self._order, self._search = columns.LIVE, ""
        self._is_frozen = self._lists_all_workers = self._has_stalled = False
        self._stack_slot: Hashable | None = None  # of the site whose stack is shown
        self._troubles: dict[asyncio.Event, str] = {}  # each refreshing loop's error
        self._sites_wanted = asyncio.Event()
        self._process_table, self._site_table = Table("processes"), Table("sites")

    def compose(self) -> ComposeResult:
        yield Static(id="source")
        yield Static(id="answer")
        yield self._process_table
        yield Static(id="caveats")
        yield self._site_table
        with StackPane(id="stack"):
            yield Static(id="frames")
        yield Input(id="search", placeholder="A function, file, domain or task")
        yield Footer()

    def on_mount(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        self._show_processes()
        self._process_table.choose(listing.first_suspected(self._overview.entries))
        self._process_id = self._process_table.chosen
        self._show_sites()
        # Two loops, so that the list of processes stays current while a large one's sites load.
        self.run_worker(self._repeat(self._refresh_processes, asyncio.Event()))
        self.run_worker(self._repeat(self._refresh_sites, self._sites_wanted))

    def on_resize(self) -> None:
        self.call_after_refresh(self._show_processes)
        self.call_after_refresh(self._show_sites)

    def _on_stall(self) -> None:
        self._has_stalled = True
        self._show_source()

    async def _refresh_processes(self) -> None:
        watchdog = self.set_timer(_STALE_SECONDS, self._on_stall)
        try:
            overview = await _in_background(self._feed.overview)
        finally:
            watchdog.stop()
            self._has_stalled = False
        if not self._is_frozen:
            self._overview, shown = overview, self._process_id
            if shown is not None and shown not in {entry.id for entry in overview.entries}:
                self.notify(_departure(str(shown)), markup=False, timeout=_NOTICE_SECONDS)
            self._show_processes()
            self._on_process_chosen()
            if not overview.entries:
                self._show_caveats()

    async def _refresh_sites(self) -> None:
        id_ = self._process_table.chosen
        if id_ is not None and not (self._sites and self._is_frozen):
            sites = await _in_background(lambda: self._feed.sites(str(id_)))
            if id_ == self._process_table.chosen and not (self._sites and self._is_frozen):
                self._sites = sites
                self._show_sites()

    async def _repeat(self, refresh: Callable[[], Awaitable[None]], wanted: asyncio.Event) -> None:
        earlier_work = 0.0
        while True:
            started = time.monotonic()
            wanted.clear()
            try:
                await refresh()
                self._troubles.pop(wanted, None)
            except UserError as error:
                self._troubles[wanted] = str(error)
            self._show_source()
            work = 0 if wanted in self._troubles else time.monotonic() - started
            # It takes two slow replies in a row to lengthen the pause: one may be a stall.
            pause = max(self._interval, _PAUSE_PER_WORK * min(work, earlier_work))
            earlier_work = work
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(wanted.wait(), pause if self._feed.is_live else None)

    def _show_source(self) -> None:
        layout = "%H:%M:%S" if self._feed.is_live else "%Y-%m-%d %H:%M:%S"
        report = self._overview.report
        moment = time.strftime(layout, time.localtime(report.taken_at))
        running = sum(process.running for process in report.processes)
        ended = len(report.processes) - running
        line = f"{fit(self._feed.title, 32)}  {moment}  {running} running, {ended} ended"
        if report.hidden_processes:
            line += f", {report.hidden_processes} of other users hidden"
        if unobserved := sum(report.unobserved_processes):
            line += f", {unobserved} not observed (`status` says why)"
        troubles = ["the daemon does not answer"] * self._has_stalled + [*self._troubles.values()]
        if troubles:
            line = f"STALE since {moment}: {printable(troubles[-1])}"
        self.screen.set_class(bool(troubles), "stale")
        self.query_one("#source", Static).update(Text(line + "  FROZEN" * self._is_frozen))

    def _show_processes(self) -> None:
        # A narrow screen leaves out two columns, to make room for the notes.
        spare = ("BLOCKS", "DOMAIN") if self.size.width < _WIDE else ()

        def cells(texts: list[str], style: str = "") -> list[Text]:
            return [
                Text(text, style, justify="left" if side == "<" else "right")
                for text, side, name in zip(texts, status.ALIGNMENTS, status.HEADINGS, strict=True)
                if name not in spare
            ]

        table = self._process_table
        rows: dict[Hashable, list[Text]] = {
            entry.id: cells(entry.cells, "bold red" * entry.differs)
            for entry in self._overview.entries
            if self._lists_all_workers or not entry.is_plain_worker or entry.id == table.chosen
        }
        table.refill(cells(["PID", *map(str.title, status.HEADINGS[1:])]), rows, table.chosen)
        self._show_source()

    def _has_growth(self) -> bool:
        if not self._sites:
            return self._feed.is_live
        is_running = self._feed.is_live and self._sites.process.running
        return is_running or self._sites.growth_seconds is not None

    def _shown_columns(self) -> list[columns.Column]:
        has_growth = self._has_growth()
        spare = {columns.PEAK, columns.BLOCKS} if has_growth else {columns.BLOCKS}
        hidden = (spare if self.size.width < _WIDE else set()) - {self._order}
        hidden |= set() if has_growth else {columns.GROWTH}
        return [column for column in columns.COLUMNS if column not in hidden]

    def _show_caveats(self) -> None:
        if self._sites:
            # A small screen cuts the last sentences, and only incompleteness matters more.
            notes = [*texts.findings(self._sites), *caveats(self._sites.workers)]
            text = " ".join(sorted(notes, key=lambda note: not note.startswith("INCOMPLETE")))
        elif self._overview.entries:
            text = "Reading its sites..."
        else:
            text = printable(self._feed.mismatch or "") or _NOBODY
        self.query_one("#caveats", Static).update(Text(text))
        self.query_one("#answer", Static).update(Text((self._sites and self._sites.answer) or ""))

    def _show_sites(self, *, from_the_top: bool = False) -> None:
        self._show_caveats()
        table, sites = self._site_table, self._sites
        if sites is None:
            table.refill([], {}, None)
            table.border_title, self._rows = "Sites", {}
            self._show_stack()
            return
        found, shown = columns.matching(sites, self._search), self._shown_columns()
        self._rows = {row.site.slot: row for row in columns.top_rows(sites, found, self._order)}
        has_domains = len(sites.process.heaps) > 1

        def figures(row: Row) -> list[Text]:
            domain = [Text(fit(row.site.domain, _DOMAIN_WIDTH))] * has_domains
            return [*(each.cell(sites, row) for each in shown), *domain]

        headings = [Text(c.title + " ▼" * (c is self._order), justify="right") for c in shown]
        headings += [Text("Domain")] * has_domains
        cells = {key: figures(row) for key, row in self._rows.items()}
        # The names get the rest of the screen, so that its edge never cuts one.
        each_column = zip(headings, *cells.values(), strict=True)
        taken = sum(max(cell.cell_len for cell in column) + _PADDING for column in each_column)
        room = max(_NARROWEST_NAME, self.size.width - taken - _PADDING - _SCROLLBAR)
        for key, row in self._rows.items():
            mark = "lost! " if row.site.lost_bytes else "leak? " if row.suspect else ""
            name = columns.name(sites, row.site, room - len(mark))
            cells[key].append(Text.assemble((mark, "bold red"), name))
        # At the top, the cursor stays with whichever site is first.
        keep = None if from_the_top or not table.cursor_row else table.chosen
        table.refill([*headings, Text("Site")], cells, keep)
        table.border_title = Text(self._title_of(sites, len(found)))
        self._show_stack()

    def _title_of(self, sites: ProcessSites, found: int) -> str:
        title = f"{fit(sites.process.program, 24)}: {counted(found, 'site')}"
        title += f" in {len(sites.workers)} processes" * (len(sites.workers) > 1)
        title += f" with '{printable(self._search)}'" * bool(self._search)
        title += f", the top {columns.MOST_ROWS}" * (found > columns.MOST_ROWS)
        if sites.growth_seconds is not None:
            title += f"; growth over {age(sites.growth_seconds)}"
        return title

    @on(DataTable.RowHighlighted, "#sites")
    def _show_stack(self) -> None:
        row = self._rows.get(self._site_table.chosen)
        text = texts.details(self._sites, row) if self._sites and row else Text()
        self.query_one("#frames", Static).update(text)
        if self._stack_slot != self._site_table.chosen:
            self._stack_slot = self._site_table.chosen
            self.query_one("#stack").scroll_home(animate=False)
        is_zoomed = self.screen.has_class("zoomed")
        hint = "Esc goes back" if is_zoomed else "Enter enlarges it"
        self.query_one("#stack").border_title = f"Stack ({hint})"

    @on(DataTable.RowHighlighted, "#processes")
    def _on_process_chosen(self) -> None:
        if self._process_id != self._process_table.chosen:
            self._process_id, self._sites = self._process_table.chosen, None
            # The new sites are of this moment, so the screen would no longer show a single one.
            self._is_frozen = False
            self._show_sites()
            self._sites_wanted.set()

    @on(DataTable.RowSelected, "#processes")
    @on(Input.Submitted)
    def _go_to_sites(self) -> None:
        self.screen.remove_class("searching", "zoomed")
        self._site_table.focus()

    @on(DataTable.RowSelected, "#sites")
    def action_zoom(self) -> None:
        self.screen.add_class("zoomed")
        self.query_one("#stack").focus()
        self._show_stack()

    @on(DataTable.HeaderSelected, "#sites")
    def _on_heading_clicked(self, event: DataTable.HeaderSelected) -> None:
        for column in self._shown_columns()[event.column_index :][:1]:
            self.action_order(columns.COLUMNS.index(column))

    @on(Input.Changed)
    def _on_search_changed(self, event: Input.Changed) -> None:
        def search_if_still_wanted() -> None:
            if event.input.value == event.value:
                self._search = event.value
                self._show_sites(from_the_top=True)

        self.set_timer(_TYPING_SECONDS, search_if_still_wanted)

    def action_order(self, index: int) -> None:
        if columns.COLUMNS[index] is not columns.GROWTH or self._has_growth():
            self._order = columns.COLUMNS[index]
            self._show_sites(from_the_top=True)
            self._site_table.scroll_home(animate=False)

    def action_next_order(self) -> None:
        index = (columns.COLUMNS.index(self._order) + 1) % len(columns.COLUMNS)
        skips = columns.COLUMNS[index] is columns.GROWTH and not self._has_growth()
        self.action_order(index + skips)

    def action_next_process(self) -> None:
        table = self._process_table
        table.move_cursor(row=(table.cursor_row + 1) % max(1, table.row_count))

    def action_toggle_workers(self) -> None:
        self._lists_all_workers = not self._lists_all_workers
        self._show_processes()

    def action_search(self) -> None:
        self.screen.remove_class("zoomed").add_class("searching")
        self.set_focus(self.query_one(Input))

    def action_leave(self) -> None:
        if not self.screen.has_class("zoomed"):
            self.query_one(Input).clear()
        self._go_to_sites()
        self._show_stack()

    def action_reset_growth(self) -> None:
        self._feed.reset_growth()
        self._sites_wanted.set()

    def action_interrupt(self) -> None:
        self.exit()

    def action_freeze(self) -> None:
        self._is_frozen = not self._is_frozen
        self._show_source()
        self._sites_wanted.set()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if isinstance(self.focused, Input):
            return action in ("interrupt", "leave")
        return self._feed.is_live or action not in ("reset_growth", "freeze")
