import numpy as np

from tests.engine.spies import eventually
from tests.report.folders import bigpca, fitted_table, write_csv
from tests.samples import matrix, shared

HOSTILE = [
    "<script>",
    "</script><script>alert(1)</script>",
    '<a href="x">b</a><br>&amp;',
    "<img src=x onerror=alert(1)>",
    "$x$ %{y} {{ 1 }} <!--",
]


def plotted(page):
    """Each named point of the scores chart."""
    return page.evaluate("""() => Object.fromEntries(document.getElementById("scores-chart").data.flatMap(
        (trace) => (trace.text ?? []).map((text, at) => [text.split(/<.?b>/)[1], [trace.x[at], trace.y[at]]])))""")


def hover(page, x, y):
    """The lines of the label that the mouse brings up at these scores."""
    page.locator("#scores-chart").scroll_into_view_if_needed()
    place = page.evaluate(
        """([x, y]) => {
        const chart = document.getElementById("scores-chart"), box = chart.getBoundingClientRect();
        const { xaxis, yaxis } = chart._fullLayout;
        return [box.left + xaxis._offset + xaxis.l2p(x), box.top + yaxis._offset + yaxis.l2p(y)];
    }""",
        [x, y],
    )
    page.mouse.move(0, 0)
    page.wait_for_selector("#scores-chart .hovertext", state="detached")
    # Plotly misses a move that comes while it draws.
    eventually(lambda: page.mouse.move(*place) or page.locator("#scores-chart .hovertext").count())
    return page.locator("#scores-chart .hovertext .line").all_text_contents()


def test_hapmap_by_population_with_a_working_picker_and_a_sample_named_script(tmp_path, visit):
    pair = shared("hapmap3_1kg_pair")
    for name in ("hm3.bed", "hm3.bim"):
        (tmp_path / name).symlink_to(pair / name)
    for name in ("hm3.fam", "relationships_w_pops_121708.txt"):
        (tmp_path / name).write_text((pair / name).read_text().replace("NA19916", "<script>"))
    bigpca("fit", tmp_path / "hm3.bed", "-k", 4, "-o", tmp_path)
    bigpca("report", tmp_path, "--labels", tmp_path / "relationships_w_pops_121708.txt", "--color", "population")
    table = np.loadtxt(tmp_path / "pca.eigenvec", str, skiprows=1)
    scores = dict(zip(table[:, 1], table[:, 2:].astype(float), strict=True))
    page = visit(tmp_path)
    populations = " ".join(text.split()[0] for text in page.locator("#scores-chart .legendtext").all_text_contents())
    assert populations == "ASW CEU CHB CHD GIH JPT LWK MEX MKK TSI YRI"
    assert "957 of the 957 samples" in page.inner_text("#matching")
    page.select_option("#pc-x", label="PC4")
    page.select_option("#pc-y", label="PC3")
    assert page.text_content("#scores-chart .xtitle").startswith("PC4")
    points = plotted(page)
    points["<script>"] = points.pop("&lt;script&gt;")
    np.testing.assert_allclose([points[name] for name in scores], [row[[3, 2]] for row in scores.values()], rtol=1e-6)
    x, y = points["<script>"]
    close = {"xaxis.range": [x - 1e-4, x + 1e-4], "yaxis.range": [y - 1e-4, y + 1e-4]}
    page.evaluate("(ranges) => Plotly.relayout('scores-chart', ranges).then(() => null)", close)
    assert hover(page, x, y)[:2] == ["<script>", "population: ASW"]
    page.select_option("#pc-loadings", label="PC2")
    assert page.text_content("#map-chart .ytitle") == "Loading on PC2"


def test_hostile_names_are_text_everywhere_and_a_phone_needs_no_sideways_scroll(tmp_path, visit):
    folder = fitted_table(tmp_path, HOSTILE, HOSTILE, matrix(5, 5) * [1000, 1, 1, 1, 1], "-k", 3)
    labels = write_csv(tmp_path / "labels.csv", [["name", HOSTILE[2]], *zip(HOSTILE, HOSTILE, strict=True)])
    bigpca("report", folder, "--labels", labels)
    page = visit(folder, width=375)
    assert set(page.locator("#scores-chart .legendtext").all_text_contents()) == {f"{name} (1)" for name in HOSTILE}
    assert page.text_content("#scores-chart .legendtitletext") == HOSTILE[2]
    assert set(page.locator("#bars-chart .ytick").all_text_contents()) == set(HOSTILE)
    assert set(page.locator("#scores-chart .annotation-text").all_text_contents()) - {""} == set(HOSTILE)
    assert HOSTILE[0] in page.inner_text(".caution")
    page.uncheck("#arrows")
    assert {hover(page, *point)[0] for point in plotted(page).values()} == set(HOSTILE)
    assert page.locator("main a, main img, main script").count() == 0
    page.select_option("#view", "pairs")
    assert page.locator("#scores-chart .cartesianlayer .subplot").count() == 3
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_many_images_show_density_their_outlier_and_pictures_of_loadings(tmp_path, visit):
    x = matrix(40_000, 12, dtype=np.float32)
    x[12_345] = x.mean(axis=0) + 20 * (x[0] - x.mean(axis=0))
    np.save(tmp_path / "images.npy", x.reshape(-1, 3, 4))
    bigpca("fit", tmp_path / "images.npy", "-k", 2, "-o", tmp_path)
    bigpca("report", tmp_path)
    page = visit(tmp_path)
    assert "outliers kept" in page.inner_text("#samples")
    assert hover(page, *plotted(page)["row 12345"])[0] == "row 12345"
    assert page.locator("#scores-chart .hm image").count() == 1
    assert np.shape(page.evaluate("document.getElementById('map-chart').data[0].z")) == (3, 4)
