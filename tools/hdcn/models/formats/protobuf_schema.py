"""Protobuf message classes built at run time. Generated code would need a protobuf as new as its generator."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def build_message_classes(schema: dict[str, str]) -> dict[str, Any]:
    """Return a proto2 class for each message of `schema`.

    A message is a comma-separated list of fields, each "name number type". A trailing * marks a repeated field's name.
    """
    file = descriptor_pb2.FileDescriptorProto(name="hdcn.proto", syntax="proto2")
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for field_name, number, type_name in map(str.split, fields.split(",")):
            is_repeated = field_name.endswith("*")
            field = message.field.add(name=field_name.rstrip("*"), number=int(number))
            field.label = field.LABEL_REPEATED if is_repeated else field.LABEL_OPTIONAL
            if type_name in schema:
                field.type = field.TYPE_MESSAGE
                field.type_name = f".{type_name}"
            else:
                field.type = getattr(field, f"TYPE_{type_name.upper()}")
                field.options.packed = is_repeated and type_name in ("float", "int64")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in schema}
