from benchmarks import performance_page


def test_the_published_tables_are_those_of_the_committed_runs():
    for page, text in performance_page.pages().items():
        assert text == page.read_text(encoding="utf-8"), "run: python -m benchmarks.performance_page"
