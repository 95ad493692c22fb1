from nbclient import NotebookClient

from tests.notebooks import execute, notebook_of, outputs_of
from tests.processes import slow_compiler


def test_a_slow_compile_shows_a_bar_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", slow_compiler(tmp_path, 1.5))
    shown, process = [], NotebookClient.process_message

    def noting(client, message, *arguments):
        shown.append(message["content"].get("data", {}).get("text/html", ""))
        return process(client, message, *arguments)

    monkeypatch.setattr(NotebookClient, "process_message", noting)
    cells = ["%load_ext geruntime\nimport numpy as np\nx = np.ones(99_999)", "%%npu --quiet\ny = np.tanh(x)"]
    notebook = execute(notebook_of(cells), tmp_path)
    assert any("<progress" in html and "compiling kernels" in html for html in shown)
    assert [output.data for output in outputs_of(notebook)] == [{"text/plain": ""}]
