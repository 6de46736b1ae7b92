"""The parts of `mlagents-envs` that we use, made to import beside a current protobuf.

Its generated `_pb2` modules date from protobuf 3, and later runtimes refuse to run them. Each one
still holds its schema as a literal, so we build the modules from those, in memory.
"""

import ast
import importlib
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.internal import builder

SCHEMA_PACKAGE = importlib.import_module("mlagents_envs.communicator_objects")

PROTOCOL_VERSION = "1.5.0"
SERVICE = "communicator_objects.UnityToExternalProto"
GO_ON, STOP = 200, 400  # a message's header status
STEP, RESET, QUIT = range(3)  # the trainer's commands


def _read_schema(path: Path) -> FileDescriptorProto:
    tree = ast.parse(path.read_text("utf-8"))
    argument = next(
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.keyword) and node.arg == "serialized_pb"
    )
    literal = ast.literal_eval(argument.args[0] if isinstance(argument, ast.Call) else argument)
    return FileDescriptorProto.FromString(
        literal.encode("latin-1") if isinstance(literal, str) else literal
    )


def _schemas() -> list[FileDescriptorProto]:
    """Each after those that it imports."""
    files = sorted(Path(SCHEMA_PACKAGE.__path__[0]).glob("*_pb2.py"))
    by_name = {schema.name: schema for schema in map(_read_schema, files)}
    ordered: dict[str, FileDescriptorProto] = {}

    def add(name: str) -> None:
        for dependency in by_name[name].dependency:
            add(dependency)
        ordered[name] = by_name[name]

    for name in by_name:
        add(name)
    return list(ordered.values())


def _install_modules(schemas: list[FileDescriptorProto]) -> None:
    for schema in schemas:
        short_name = f"{Path(schema.name).stem}_pb2"
        module: Any = ModuleType(f"{SCHEMA_PACKAGE.__name__}.{short_name}")
        if module.__name__ not in sys.modules:
            module.DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(
                schema.SerializeToString()
            )
            builder.BuildMessageAndEnumDescriptors(module.DESCRIPTOR, vars(module))
            builder.BuildTopDescriptorsAndMessages(module.DESCRIPTOR, module.__name__, vars(module))
            sys.modules[module.__name__] = module
            setattr(SCHEMA_PACKAGE, short_name, module)


def _pool_with_raw_floats(schemas: list[FileDescriptorProto]) -> Any:
    """Packed floats are plain bytes on the wire. Declared as such, they go straight to NumPy."""
    pool = descriptor_pool.DescriptorPool()
    for schema in schemas:
        for message in schema.message_type:
            if message.name == "ObservationProto":
                floats = message.nested_type[0].field[0]
                floats.type = FieldDescriptorProto.TYPE_BYTES
                floats.label = FieldDescriptorProto.LABEL_OPTIONAL
        pool.Add(schema)
    return pool


_SCHEMAS = _schemas()
_install_modules(_SCHEMAS)
_POOL = _pool_with_raw_floats(_SCHEMAS)


@cache
def message_type(name: str) -> Any:
    """One of the protocol's messages, in which an observation's `float_data.data` is bytes."""
    descriptor = _POOL.FindMessageTypeByName(f"communicator_objects.{name}")
    return message_factory.GetMessageClass(descriptor)


def mlagents(module: str) -> Any:
    """A module of `mlagents_envs`, which can be imported now that its schemas are in place."""
    return importlib.import_module(f"mlagents_envs.{module}")


UnityMessage = message_type("UnityMessageProto")
CAPABILITIES = dict.fromkeys(
    (
        *("baseRLCapabilities", "concatenatedPngObservations", "compressedChannelMapping"),
        *("hybridActions", "variableLengthObservation", "multiAgentGroups"),
    ),
    True,
)
