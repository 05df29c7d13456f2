"""Declares the protobuf messages of pprof's format, as far as we write them.

They are built at run time from the table below, so installing the package needs no protoc.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# For each message, the name and type of each field by its number. A star marks a repeated field.
_MESSAGES = {
    "ValueType": {1: "type int64", 2: "unit int64"},
    "Mapping": {
        1: "id uint64",
        2: "memory_start uint64",
        3: "memory_limit uint64",
        4: "file_offset uint64",
        5: "filename int64",
        6: "build_id int64",
        7: "has_functions bool",
        8: "has_filenames bool",
        9: "has_line_numbers bool",
        10: "has_inline_frames bool",
    },
    "Line": {1: "function_id uint64", 2: "line int64"},
    "Location": {1: "id uint64", 2: "mapping_id uint64", 3: "address uint64", 4: "line Line*"},
    "Function": {1: "id uint64", 2: "name int64", 3: "system_name int64", 4: "filename int64"},
    "Profile": {
        1: "sample_type ValueType*",
        3: "mapping Mapping*",
        4: "location Location*",
        5: "function Function*",
        6: "string_table string*",
        9: "time_nanos int64",
        11: "period_type ValueType",
        12: "period int64",
        13: "comment int64*",
        14: "default_sample_type int64",
    },
}


def _profile_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="pprof", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            name, kind = declaration.removesuffix("*").split()
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if "*" in declaration else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Profile"))


Profile = _profile_class()
