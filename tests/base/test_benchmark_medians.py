from benchmarks.medians import medians_of


def test_each_figure_is_a_median_of_its_own():
    runs = [
        "| 3,000 | 1,200 | 0.5 s |\n9 s",
        "| 3,000 | 980 | 0.7 s |\n8 s",
        "| 3,000 | 1,100 | 0.9 s |\nover 30 s",
    ]
    assert medians_of(runs) == "| 3,000 | 1,100 | 0.7 s |\n9 s\n8 s\nover 30 s"
