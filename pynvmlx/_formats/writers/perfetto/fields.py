"""The numbers of the fields and enumerations that we use, as in perfetto_trace.proto."""


class Trace:
    PACKET = 1


class Packet:
    CLOCK_SNAPSHOT = 6
    TIMESTAMP = 8
    SEQUENCE_ID = 10
    TRACK_EVENT = 11
    INTERNED_DATA = 12
    SEQUENCE_FLAGS = 13
    COMPRESSED_PACKETS = 50
    TRACK_DESCRIPTOR = 60

    STATE_CLEARED, NEEDS_STATE = 1, 2


class ClockSnapshot:
    CLOCKS = 1


class Clock:
    ID = 1
    TIMESTAMP = 2

    REALTIME, BOOTTIME = 1, 6


class Interned:
    CATEGORIES = 1
    EVENT_NAMES = 2
    ANNOTATION_NAMES = 3
    ANNOTATION_STRINGS = 29


class InternedString:
    ID = 1
    TEXT = 2


class Track:
    UUID = 1
    NAME = 2
    PARENT_UUID = 5
    COUNTER = 8
    CHILD_ORDERING = 11
    SIBLING_ORDER_RANK = 12
    DESCRIPTION = 14
    SIBLING_MERGE_BEHAVIOR = 15

    ORDER_BY_RANK = 3
    MERGE_BY_NAME, MERGE_NEVER = 1, 2


class Counter:
    UNIT_NAME = 6


class Event:
    CATEGORY_ID = 3
    ANNOTATION = 4
    TYPE = 9
    NAME_ID = 10
    TRACK_UUID = 11
    DOUBLE_VALUE = 44
    FLOW_IDS = 47

    BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4


class Annotation:
    NAME_ID = 1
    INTEGER = 4
    POINTER = 7
    STRING_ID = 17
