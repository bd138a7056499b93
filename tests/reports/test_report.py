import re
import shutil
import subprocess

import pytest

from tests.reports.support import DATA, MARKUP, SAMPLES, save, tuned
from trtwave.cli.main import main

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]
BOXES = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"
SHORT_MARKUP = "<b>x</b><a href='//a'>y</a>"
LONG_NAME = "sm80_xmma_fprop_implicit_gemm_indexed_f16f16_f16f16_f16_nhwckrsc_nhwc_tilesize64x32x64_stage5"


@pytest.fixture(scope="module")
def open_report(tmp_path_factory):
    """Opens the report of some sources, offline. It is an error if a page logs one or asks for anything."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        context, faults = browser.new_context(offline=True, viewport={"width": 1280, "height": 800}), []
        context.set_default_timeout(60_000)

        def run(*sources):
            path = tmp_path_factory.mktemp("report") / "report.html"
            assert main(["tactics", "report", *map(str, sources), "-o", str(path)]) == 0
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda message: message.type == "error" and faults.append(message.text))
            page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
            page.goto(path.as_uri())
            return page

        yield run
    assert not faults


@pytest.fixture(scope="module")
def two_builds(open_report, tmp_path_factory):
    """B renames `linear`, fuses it with `relu`, and loses most there."""
    folder = tmp_path_factory.mktemp("builds")
    common = [
        tuned("linear_1", {f"t{index}": 20.0 + index for index in range(30)}),
        tuned("Gate", {"x": 10.0, "y": 9.0, "z": 0.05, "w": None}, "z"),
        tuned("Gate", {"x": 7.0}, signature="Float(1)", used=False),
        tuned(LONG_NAME, {"x": 1.0}),
    ]
    a = [tuned("linear", {"narrow": 6.0, "wide": 7.0, "old": 8.0}), tuned("relu", {"x": 1.0})]
    b = [tuned("gemm_7", {"narrow": 12.0, "wide": 11.0, "new": 13.0}, nodes=["linear", "relu"])]
    marked = [[tuned(name, {MARKUP: time, "y": 2.0}) for name in (MARKUP, SHORT_MARKUP)] for time in (1.0, 3.0)]
    return open_report(
        save(folder / "a.json", *a, *common, *marked[0], gpu=MARKUP),
        save(folder / "b.json", *b, *common, *marked[1], gpu=SHORT_MARKUP),
    )


def candidates(scope, title="All candidates"):
    return scope.locator(f".table:has(table[aria-label='{title}'])")


def column(table, title):
    index = table.locator("th").all_inner_texts().index(title)
    return table.locator(f"td:nth-child({index + 1})").all_inner_texts()


def opened(page, link):
    """The title and the candidates of the view that a click opens. Back closes it again."""
    link.click()
    view = page.locator("dialog[open]")
    view.wait_for()
    rows = [row.locator("td").all_inner_texts() for row in candidates(view, "Candidates").locator("tbody tr").all()]
    title = view.locator("h2").first.inner_text()
    page.go_back()
    view.wait_for(state="detached")
    return title, rows


def test_a_finding_a_row_and_a_bar_each_open_both_builds_candidates(two_builds):
    page = two_builds
    side_by_side = [
        ["narrow", "6 ms", "12 ms", "A's choice"],
        ["wide", "7 ms", "11 ms", "B's choice"],
        ["old", "8 ms", "", "only A tried it"],
        ["new", "", "13 ms", "only B tried it"],
    ]
    for link in (
        page.locator("li", has_text="In linear, A's narrow").get_by_role("link"),
        candidates(page, "Operations").get_by_role("link", name="linear", exact=True),
        page.locator(".label", has_text="linear (in a group)"),
    ):
        assert opened(page, link) == ("linear", side_by_side)
    group = page.locator("li", has_text="as one fused operation").get_by_role("link")
    assert opened(page, group) == ("the group of linear and relu", side_by_side)


def test_the_table_selects_one_operation_and_source_and_keeps_them_after_back(two_builds):
    page, table = two_builds, candidates(two_builds)
    assert len(column(table, "Time")) == 20
    table.get_by_role("button", name="Show more").click()
    assert len(column(table, "Time")) > 20
    table.get_by_label("Operation").select_option("linear")
    assert column(table, "Source") == ["A"] * 3 + ["B"] * 3
    table.get_by_label("Operation").select_option("Gate")
    table.get_by_label("Source").select_option("B")
    table.get_by_role("button", name="Time").click()
    assert column(table, "Time") == ["50 us", "9 ms", "10 ms", ""]
    table.get_by_role("button", name="Time").click()
    table.get_by_role("checkbox").check()
    assert column(table, "Time") == ["10 ms", "9 ms", "7 ms", "50 us", ""]
    table.get_by_role("searchbox").fill("not used")
    page.goto("about:blank")
    page.go_back()
    assert table.get_by_label("Operation").input_value() == "Gate"
    assert table.get_by_role("searchbox").input_value() == "not used"
    assert column(table, "Time") == ["7 ms"]


def test_a_name_that_holds_markup_stays_text(two_builds):
    page = two_builds
    assert f"In {MARKUP}, A's {MARKUP}, at 1 ms" in page.locator("#findings").inner_text()
    assert SHORT_MARKUP in page.locator(".label").all_text_contents()
    title, rows = opened(page, candidates(page, "Operations").get_by_role("link", name=MARKUP))
    assert title == rows[0][0] == MARKUP
    assert MARKUP in page.locator(".marks > span").evaluate_all("marks => marks.map(mark => mark.title)")
    assert page.locator("main img, main b, figure a a").count() == 0
    assert page.evaluate("window.ran") is None


def test_a_link_and_a_fold_open_inside_a_view(two_builds):
    page, view = two_builds, two_builds.locator("dialog[open]")
    page.locator("li", has_text="as one fused operation").get_by_role("link").click()
    view.get_by_role("link", name="relu", exact=True).click()
    view.get_by_role("heading", name="relu", exact=True).wait_for()
    view.get_by_role("button", name="Close").click()
    candidates(page, "Operations").get_by_role("link", name="Gate").click()
    view.get_by_role("heading", name="Formats that were not used").click()
    assert view.get_by_text("Float(1)").first.is_visible()
    view.get_by_role("button", name="Close").click()


def test_the_filter_and_the_sort_outlast_a_view_and_a_reload(open_report):
    page = open_report(DATA / "tensorrt10.log")
    table = candidates(page.locator("section"))
    table.get_by_role("searchbox").fill("stem")
    for _ in range(2):
        table.get_by_role("button", name="Time").click()
    before = table.locator("tbody").inner_text()
    assert table.locator("tbody tr").first.locator("td.time").first.inner_text() == "25 us"
    table.get_by_role("link").first.click()
    page.locator("dialog[open]").get_by_role("button", name="Close").click()
    page.wait_for_url("**#")
    page.reload()
    assert table.get_by_role("searchbox").input_value() == "stem"
    assert table.locator("[aria-sort=descending]").inner_text() == "Time"
    assert table.locator("tbody").inner_text() == before


@pytest.fixture(scope="module")
def upgrade(open_report, shared):
    return open_report(shared / "logs" / "trt10.14.1_trtexec.log", shared / "logs" / "trt10.16.1_trtexec_h100.log")


def test_every_entry_of_a_menu_gives_rows(upgrade):
    counts = candidates(upgrade.locator("section")).evaluate(
        """table => ["A", "B", ""].flatMap(source => {
            const [sources, operations] = table.querySelectorAll("select");
            const choose = (menu, value) => {
                menu.value = value;
                menu.dispatchEvent(new Event("input", {bubbles: true}));
                return table.querySelector("tbody").rows.length;
            };
            choose(sources, source);
            return [...operations.options].reverse().map(option => option.value).map(name => choose(operations, name));
        })"""
    )
    assert len(counts) > 30
    assert all(counts)


def test_a_tactic_that_was_timed_in_an_unused_format_shows_its_time(upgrade):
    _, rows = opened(upgrade, upgrade.locator("li", has_text="In node_conv2d + node_relu").get_by_role("link"))
    assert rows[0][1:] == ["3.509 us", "5.568 us", "A's choice; B timed it in a format that it did not use"]


def test_the_layers_on_the_page_add_up_to_the_headline(upgrade):
    assert "47.2 us against 42.49 us" in upgrade.locator("li").first.inner_text()
    table = candidates(upgrade, "Operations")
    for index, (letter, total) in enumerate([("A", 42.49), ("B", 47.2)]):
        bars = upgrade.locator("figure", has_text="Time by layer").nth(index).locator(".marks").all_inner_texts()
        cells = zip(column(table, letter), column(table, "Change"), strict=True)
        for times in bars, [time for time, change in cells if time and "in a group" not in change]:
            assert sum(float(time.removesuffix(" us")) for time in times) == pytest.approx(total, abs=0.01)


def test_operations_of_one_name_each_open_their_own_candidates(open_report, shared):
    page = open_report(shared / "logs" / "trt8.0.3_trtexec_fp16.log")
    bars = page.locator("figure", has_text="Time by layer").locator("a", has_text="Optimizer Reformat").all()
    assert [opened(page, bar)[1][0][1] for bar in bars] == ["5.18 us", "4.312 us"]


def test_the_page_does_not_compare_different_models(open_report, shared):
    graph, profile = (shared / "logs" / f"trtexec_a100_fp16.{kind}.json" for kind in ("graph", "profile"))
    log = shared / "logs" / "trt8.0.3_trtexec_fp16.log"
    page = open_report(profile, log)
    assert page.locator("article").first.locator("li").all_inner_texts() == [
        "The two are not compared: too few of their layers pair, so the models or their names differ."
    ]
    assert page.get_by_text("Operations that both have").count() == 0
    text = open_report(profile, graph, log).locator("#findings").inner_text()
    assert text.startswith("A: ")
    assert "against A" not in text


@pytest.fixture(scope="module")
def our_builds(open_report, tmp_path_factory):
    """B keeps its tactics and is 20% slower at 256 frames."""
    paths = []
    for slowdown in 1, 1.2:
        shapes = {(1, 64): 0.7, (1, 256): 2.17 * slowdown, (8, 862): 37.1}
        operations = [
            tuned("folded", {LONG_NAME: ms, "wgmma_fused_pair": ms * 1.1}, spread=0.01, batch=batch, frames=frames)
            for (batch, frames), ms in shapes.items()
        ]
        for candidate in (candidate for operation in operations for candidate in operation.candidates):
            candidate.snr_db, candidate.workspace_bytes = 57.5, 123_456_789
        paths.append(save(tmp_path_factory.mktemp("ours") / "tactics.json", *operations))
    return open_report(*paths)


def test_our_own_builds_lead_with_a_table_of_shapes(our_builds):
    changes = our_builds.locator("#section-1 > :nth-child(2)")
    assert column(changes, "Change") == ["same tactic, 20.0% slower", "same tactic, a tie", "same tactic, a tie"]
    row = our_builds.locator("#section-2 > :nth-child(2) tbody tr").nth(1).locator("td").all_inner_texts()
    assert row == ["folded at 1 x 256", LONG_NAME, "2.17 ms", "wgmma_fused_pair", "+10.0%", "57.5"]


@pytest.mark.parametrize("width", [420, 1280])
def test_every_label_of_a_chart_is_whole_and_beside_its_bar(our_builds, width):
    our_builds.set_viewport_size({"width": width, "height": 800})
    assert "2.17 ms" in our_builds.locator("figure", has_text="Time by shape").first.locator(".marks").all_inner_texts()
    misplaced = our_builds.locator(".bars .marks > span").evaluate_all(
        """marks => marks.filter(mark => {
            const range = document.createRange();
            range.selectNode(mark.lastChild);
            const [text, bar, room] = [range, mark.firstChild, mark].map(part => part.getBoundingClientRect());
            return text.left < bar.right || text.right > room.right || text.height > 20;
        }).map(mark => mark.textContent)"""
    )
    assert misplaced == []
    assert all(box["width"] > 340 for box in our_builds.locator("figure").evaluate_all(BOXES))
    assert our_builds.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_a_printed_page_has_every_column_and_label_in_dark_ink(our_builds, tmp_path, paper, scheme):
    page, ink = our_builds, "getComputedStyle(document.querySelector('.label')).color"
    page.emulate_media(media="screen", color_scheme=scheme)
    assert page.evaluate(ink) == {"light": "rgb(36, 48, 60)", "dark": "rgb(221, 228, 236)"}[scheme]
    page.emulate_media(media="print")
    assert page.evaluate(ink) == "rgb(36, 48, 60)"
    page.set_viewport_size({"width": {"A4": 718, "Letter": 740}[paper], "height": 800})  # Less margins of 1 cm.
    right = page.locator("table, figure, .marks i").evaluate_all(BOXES)
    assert max(box["right"] for box in right) <= page.viewport_size["width"]
    page.pdf(path=tmp_path / "page.pdf", format=paper, margin={"left": "1cm", "right": "1cm"})
    page.emulate_media(media="screen")
    if shutil.which("pdftotext") is None:
        pytest.skip("needs pdftotext on PATH")
    text = subprocess.run(["pdftotext", "-raw", tmp_path / "page.pdf", "-"], capture_output=True, text=True, check=True)
    printed = re.sub(r"\s", "", text.stdout)
    for expected in page.locator("section :is(th, .label, .bars .marks > span)").all_inner_texts():
        assert re.sub(r"\s", "", expected) in printed
    assert printed.count("57.5") == page.locator("td", has_text="57.5").count()


def test_findings_come_first_every_kind_of_source_is_drawn_and_no_heading_is_empty(open_report):
    kinds = [
        path for path in SAMPLES if path.stem in ("tensorrt10", "nvprof", "times", "layers") and path.suffix != ".csv"
    ]
    page = open_report(DATA / "tensorrt7.log", DATA / "cudnn.log", *kinds)
    assert "2.5 times as fast" in page.locator("li").first.inner_text()
    assert set(page.locator("figure h3").all_inner_texts()) >= {
        "Operations that both have",
        "Candidates by operation",
        "Candidates for stem",
        "Time by layer",
        "Time by kernel",
        "Time by range",
        "Time of one inference",
    }
    assert page.locator("article:not(:has(li)), section:not(:has(li, figure, td)), .table:not(:has(td))").count() == 0


def test_a_forgotten_output_name_does_not_cost_a_log(tactics, tmp_path):
    log = shutil.copy(DATA / "tensorrt7.log", tmp_path)
    assert "not replaced" in tactics("report", DATA / "cudnn.log", "-o", log, status=2).err
    assert (tmp_path / "tensorrt7.log").read_text() == (DATA / "tensorrt7.log").read_text()


def test_a_folder_as_the_output_is_an_error(tactics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "is a folder" in tactics("report", DATA / "cudnn.log", "-o", ".", status=2).err
