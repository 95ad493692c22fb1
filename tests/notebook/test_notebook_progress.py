from nbclient import NotebookClient

from tests.notebooks import execute, notebook_of, outputs_of


def test_a_slow_compile_shows_a_bar_and_leaves_nothing_behind(tmp_path, monkeypatch):
    compiler = tmp_path / "slow-cc"
    compiler.write_text('#!/bin/sh\nsleep 1.5\nexec cc "$@"\n')
    compiler.chmod(0o700)
    monkeypatch.setenv("CC", str(compiler))
    shown, process = [], NotebookClient.process_message

    def noting(client, message, *arguments):
        shown.append(message["content"].get("data", {}).get("text/html", ""))
        return process(client, message, *arguments)

    monkeypatch.setattr(NotebookClient, "process_message", noting)
    cells = ["%load_ext geruntime\nimport numpy as np\nx = np.ones(9)", "%%npu --quiet\ny = np.tanh(x)"]
    notebook = execute(notebook_of(cells), tmp_path)
    assert any("<progress" in html and "compiling kernels" in html for html in shown)
    assert [output.data for output in outputs_of(notebook)] == [{"text/plain": ""}]
