"""Where a model may come from: other encodings, open files, the home folder, the Hub and its cache."""

import gzip
import hashlib
import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnx
import pytest
from huggingface_hub import constants

import geruntime as ge
from geruntime.onnx import files
from tests.onnx.onnx_support import onnx_runtime, parse
from tests.plans import normal

COMMIT = "c" * 40


def linear():
    return parse(
        "(float[n, 4] x) => (y) { y = MatMul(x, w) }", w=np.arange(80, dtype=np.float32).reshape(4, 20)
    )


def assert_is_linear(source):
    x = normal(2, 4)
    (expected,) = onnx_runtime(linear()).run(None, {"x": x})
    np.testing.assert_allclose(ge.compile(ge.from_onnx(source))(x), expected, atol=1e-4)


def as_text(encoding):
    return onnx.serialization.registry.get(encoding).serialize_proto(linear())


def with_external_data(folder):
    onnx.save(linear(), folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return {name: (folder / name).read_bytes() for name in ("m.onnx", "m.data")}


@pytest.mark.parametrize(
    ("name", "encoding"), [("m.json", "json"), ("M.TEXTPROTO", "textproto"), ("m.onnxtxt", "onnxtxt")]
)
def test_a_model_as_text_also_as_windows_saves_it(tmp_path, name, encoding):
    for text in (as_text(encoding), b"\xef\xbb\xbf" + as_text(encoding).replace(b"\n", b"\r\n")):
        (tmp_path / name).write_bytes(text)
        assert_is_linear(tmp_path / name)


def test_an_open_file_a_buffer_and_the_home_folder(tmp_path, monkeypatch):
    assert_is_linear(io.BytesIO(linear().SerializeToString()))
    assert_is_linear(bytearray(linear().SerializeToString()))
    with_external_data(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert_is_linear("~/m.onnx")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("m.ort", b"\x14\0\0\0ORTM" + bytes(40), r"\.ort format"),
        ("m.onnx", as_text("json"), "is an ONNX model as text"),
        ("m.onnx", as_text("onnxtxt"), "is an ONNX model as text"),
        ("m.json", linear().SerializeToString(), r"ends in \.onnx"),
        ("m.onnx.gz", gzip.compress(linear().SerializeToString()), "is compressed"),
        ("m.json", as_text("json").decode().encode("utf-16"), "not in UTF-8"),
        ("config.json", b'{"hidden_size": 576}', 'no field named "hidden_size"'),
        ("m.onnxtxt", as_text("onnxtxt").replace(b"=>", b"="), "line: 5"),
        ("m.textproto", b"graph { node { attribute { g {" * 9000, "not an ONNX model as textproto"),
    ],
    ids=range(9),
)
def test_another_kind_of_file_is_named_for_what_it_is(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ge.GeError, match=message):
        ge.from_onnx(tmp_path / name)


def test_text_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "m.json").open("wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    with pytest.raises(ge.GeError, match="MiB of text"):
        ge.from_onnx(tmp_path / "m.json")


@pytest.mark.parametrize("blobs", [("blobs/ab", "blobs/cd"), ("models--a--b/blobs", "blobs/cd")])
def test_external_data_in_the_hubs_cache(tmp_path, blobs):
    snapshot = tmp_path / "models--a--b/snapshots" / COMMIT / "onnx"
    snapshot.mkdir(parents=True)
    for name, folder in zip(with_external_data(tmp_path), blobs, strict=True):
        (tmp_path / folder).mkdir(parents=True)
        (snapshot / name).symlink_to((tmp_path / name).rename(tmp_path / folder / "0123"))
    assert_is_linear(snapshot / "m.onnx")
    (tmp_path / "token").write_bytes(bytes(320))
    (snapshot / "m.data").unlink()
    (snapshot / "m.data").symlink_to(tmp_path / "token")
    with pytest.raises(ge.GeError, match="outside the model's folder"):
        ge.from_onnx(snapshot / "m.onnx")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serve a/b with the model in a folder, and a/cut, whose downloads break off."""
    contents = with_external_data(tmp_path)
    served = {
        f"/a/b/resolve/{rev}/onnx/{name}": contents[name] for name in contents for rev in ("main", COMMIT)
    }
    served["/a/cut/resolve/main/m.onnx"] = contents["m.onnx"]

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            data = served.get(self.path, b"")
            self.send_response(200 if data else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
            self.send_header("Content-Length", len(data))
            self.end_headers()
            return data

        def do_GET(self):
            data = self.do_HEAD()
            self.wfile.write(data[:9] if "cut" in self.path else data)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's retries
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield
        server.shutdown()


@pytest.mark.parametrize("address", ["hf://a/b/onnx/m.onnx", "hf://models/a/b@main/onnx/m.onnx"])
def test_a_model_on_the_hub_brings_its_external_data(hub, address):
    assert_is_linear(address)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://a/cut/m.onnx", "cannot download"),
        ("hf://a/b/absent.onnx", "cannot download"),
        ("hf://a/b", "OWNER/REPOSITORY"),
    ],
)
def test_a_download_that_fails(hub, address, message):
    with pytest.raises(ge.GeError, match=message):
        ge.from_onnx(address)
