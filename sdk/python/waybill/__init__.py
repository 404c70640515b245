"""Publish to and consume from Waybill, and verify its pushes."""

from ._api import DEFAULT_SERVER, ClientOptions, path
from ._asyncio import AsyncClient, AsyncPending, AsyncPublisher
from ._consumer import ConsumeOptions
from ._errors import Duplicate, ErrorClass, Failure, WaybillError
from ._keys import Keys
from ._push import Answer, Verifier
from ._results import Output
from ._threads import Client, Pending, Publisher
from ._types import Delivery, Event, Placement, Transacted, to_bytes

__all__ = [
    "DEFAULT_SERVER",
    "Answer",
    "AsyncClient",
    "AsyncPending",
    "AsyncPublisher",
    "Client",
    "ClientOptions",
    "ConsumeOptions",
    "Delivery",
    "Duplicate",
    "ErrorClass",
    "Event",
    "Failure",
    "Keys",
    "Output",
    "Pending",
    "Placement",
    "Publisher",
    "Transacted",
    "Verifier",
    "WaybillError",
    "path",
    "to_bytes",
]
