from geruntime.frontends import demo


def test_the_demo_checks_itself_and_shows_kernels_memory_and_times(capsys):
    demo.main()
    printed = capsys.readouterr().out
    assert "became 11 kernels" in printed
    assert all(part in printed for part in ("attention  rows", "offset", "NumPy takes"))
