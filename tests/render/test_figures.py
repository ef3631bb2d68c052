from xml.etree import ElementTree

from jobfit.render.figures import chart_svg, new_chart, save_figure

MARKUP = '</text></svg><script>alert("$x^2$ & {{ 7 * 7 }}")</script>'


def test_a_users_text_stays_text_in_a_chart_and_its_page(tmp_path):
    axes = new_chart(9, 3)
    axes.set_title(MARKUP)
    assert MARKUP in [element.text for element in ElementTree.fromstring(chart_svg(axes)).iter()]
    save_figure(axes.figure, tmp_path / "chart.html", MARKUP)
    page = (tmp_path / "chart.html").read_text()
    assert "<script" not in page
    assert page.count("{{ 7 * 7 }}") == 2
