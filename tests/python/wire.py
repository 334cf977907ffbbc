"""The service as a client without this package sees it."""

import functools
import tempfile
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from processes import run
from waiting import PATIENCE


@functools.cache
def _pool():
    with tempfile.NamedTemporaryFile() as file:
        folder = Path(__file__).parents[2] / "proto"
        result = run("protoc", "-I", folder, "--include_imports", "-o", file.name, "replayring/v1/shm.proto")
        assert result.returncode == 0, result.stderr
        files = descriptor_pb2.FileDescriptorSet.FromString(file.read())
    pool = descriptor_pool.DescriptorPool()
    for described in files.file:
        pool.Add(described)
    return pool


def service():
    return _pool().FindServiceByName("replayring.v1.ReplayService")


def descriptor(name):
    return _pool().FindMessageTypeByName(f"replayring.v1.{name}")


def message(name, /, **fields):
    return message_factory.GetMessageClass(descriptor(name))(**fields)


def call(server, method, request=b"", authorization=None):
    """The status code and its message. `method` is one of the service's, or a whole path."""
    path = method if method.startswith("/") else f"/{service().full_name}/{method}"
    metadata = [] if authorization is None else [("authorization", authorization)]
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            list(channel.unary_stream(path)(request, metadata=metadata, timeout=PATIENCE))
        except grpc.RpcError as error:
            return error.code(), error.details()
    return grpc.StatusCode.OK, ""
