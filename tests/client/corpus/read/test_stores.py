"""Reading from and writing to remote stores, which are servers on loopback here."""

import threading
from contextlib import contextmanager
from pathlib import Path

import boto3
import pytest
import s3fs
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from shards import corpus, load, save

KEEP_ALL = ("--min", 0)  # With this rule, `wayra filter` only converts the rows.
ROWS = [{"id": n, "perplexity": n + 1} for n in range(4)]
DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@contextmanager
def serving(application):
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """moto's S3, behind a policy for the bucket "data": list, get and put, and only under team/."""
    moto = create_backend_app("s3")

    def with_policy(environ, start_response):
        request = Request(environ)
        path = f"{request.path.rstrip('/')}/{request.args.get('prefix', '')}"
        is_allowed = (
            path.startswith("/data/team/")
            and request.method != "DELETE"
            and "x-amz-copy-source" not in request.headers
        )
        is_administrator = "Credential=administrator/" in request.headers.get("Authorization", "")
        if is_allowed or is_administrator or not path.startswith("/data/"):
            return moto(environ, start_response)
        return Response(DENIED, 403)(environ, start_response)

    with serving(with_policy) as url:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_WEB_IDENTITY_TOKEN_FILE"):
            monkeypatch.delenv(name, raising=False)
        environment = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "writer",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
            "AWS_CONFIG_FILE": str(tmp_path / "none"),
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        client = boto3.client("s3", aws_access_key_id="administrator", aws_secret_access_key="x")
        client.create_bucket(Bucket="data")
        yield client


@pytest.mark.parametrize("suffix", ["jsonl.gz", "parquet"])
def test_a_policy_that_allows_only_one_prefix(wayra, s3, suffix):
    save(f"raw/a[1].{suffix}", ROWS)
    out = f"s3://data/team/{suffix}/kept"
    for _ in range(2):
        assert "kept 4 of 4" in wayra("filter", "raw", *KEEP_ALL, "-o", out).err
    assert wayra("filter", out, *KEEP_ALL).rows == ROWS
    wayra("report", out, "-o", f"s3://data/team/{suffix}/report.html")
    wayra("filter", out, "--max-percentile=50", f"--save-cutoffs=s3://data/team/{suffix}/cut.json")
    assert wayra("filter", out, f"--cutoffs=s3://data/team/{suffix}/cut.json").rows == ROWS[:2]


@pytest.mark.parametrize("output", ["s3://dtaa/kept/", "s3://dtaa/kept.jsonl"])
def test_a_mistyped_bucket_is_not_created(wayra, s3, output):
    save("a.jsonl", ROWS)
    error = wayra("filter", "a.jsonl", *KEEP_ALL, "-o", output, status=1).err
    assert "s3://dtaa" in error and "bucket does not exist" in error
    assert [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]] == ["data"]
    assert not list(Path(".cache").rglob("*.rows"))


def test_a_refusal_names_the_path(wayra, s3):
    save("a.jsonl", ROWS)
    s3.put_object(Bucket="data", Key="secret/a.jsonl", Body=Path("a.jsonl").read_bytes())
    for arguments in (
        ["s3://data/secret/a.jsonl"],
        ["s3://data/secret/"],
        ["s3://data/secret/*.jsonl"],
        ["a.jsonl", "-o", "s3://data/secret/out/"],
    ):
        error = wayra("filter", *arguments, *KEEP_ALL, status=1).err
        assert "s3://data/secret" in error and ("Forbidden" in error or "Access Denied" in error)


def test_missing_credentials(wayra, s3, monkeypatch):
    save("a.jsonl", ROWS)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for arguments in (["s3://data/team/a.jsonl"], ["a.jsonl", "-o", "s3://data/team/out/"]):
        [line] = wayra("filter", *arguments, *KEEP_ALL, status=1).err.splitlines()
        assert "s3://data/team/" in line and "credentials" in line


@pytest.mark.parametrize("has_ranges", [False, True])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_web_server_with_or_without_ranges(wayra, suffix, has_ranges):
    rows = [row | {"perplexity": 1} for row in corpus(200)]
    rows[0]["text"] = "long " * 1_200_000  # fsspec reads 5 MiB at a time
    content = save(f"a.{suffix}", rows).read_bytes()

    @Request.application
    def application(request):
        response = Response(content, mimetype="application/octet-stream")
        if has_ranges:
            response.make_conditional(request, accept_ranges=True, complete_length=len(content))
        return response

    with serving(application) as url:
        assert wayra("filter", f"{url}/a.{suffix}", *KEEP_ALL).rows == rows


@pytest.mark.parametrize(("status", "reason"), [(403, "403"), (500, "500"), (404, "not exist")])
def test_a_web_server_that_refuses(wayra, status, reason):
    with serving(Response("no", status)) as url:
        error = wayra("filter", f"{url}/a.jsonl", *KEEP_ALL, status=1).err.splitlines()[-1]
    assert error.startswith("wayra: error: ") and f"{url}/a.jsonl" in error and reason in error


def test_a_web_address_names_its_shard_and_keeps_its_secrets(wayra):
    content = save("a.jsonl", ROWS).read_bytes()

    @Request.application
    def application(request):
        is_allowed = request.args.get("sig") == "SECRET/1" and request.authorization
        response = Response(content, 200 if is_allowed else 403, mimetype="text/plain")
        return response.make_conditional(request, accept_ranges=True, complete_length=len(content))

    with serving(application) as url:
        folder = url.replace("://", "://ana:SECRET@") + "/raw"
        inputs = [f"{folder}/{name}?sig=SECRET/1" for name in ("a.jsonl", "es/b.jsonl")]
        printed = [wayra("filter", *inputs, *KEEP_ALL, "-o", "out/").err for _ in "12"]
        printed.append(wayra("report", inputs[0], "-o", "out/report.html").err)
        printed.append(wayra("filter", f"{folder}/a.jsonl?sig=SECRET/2", *KEEP_ALL, status=1).err)
    assert load("out/a.jsonl") == load("out/es/b.jsonl") == ROWS
    for path in filter(Path.is_file, Path("out").rglob("*")):
        printed += [str(path), path.read_text()]
    assert not [text for text in printed if "SECRET" in text]
