"""Results and the station's state, published to an MQTT broker. A broker that is away holds up no part."""

import json
import os
import ssl
import time
from collections.abc import Sequence
from typing import Any

from ...base import errors, progress, text
from ...base.errors import OffnormError
from .. import extras
from . import export
from .parts import Result, Shot, Status
from .settings import MqttSettings

PASSWORD = "OFFNORM_MQTT_PASSWORD"
OFFLINE = json.dumps({"state": "offline"})
MOST_WAITING = 1000
KEEP_ALIVE_S = 10
# After a power cut, the broker may publish the old connection's will when the new one is already up.
REPEAT_S = 2 * KEEP_ALIVE_S
GOODBYE_S = 2


class Publisher:
    """`TOPIC/result` gets each result. `TOPIC/status` is retained, and the last will makes it `offline`."""

    def __init__(self, settings: MqttSettings) -> None:
        paho = extras.load("paho.mqtt.client", "mqtt")
        self._client, self._queue_is_full = paho.Client(paho.CallbackAPIVersion.VERSION2), paho.MQTT_ERR_QUEUE_SIZE
        self._result_topic, self._status_topic = f"{settings.topic}/result", f"{settings.topic}/status"
        has_tls = settings.tls or settings.ca_file is not None
        self._address = settings.host, settings.port or (8883 if has_tls else 1883)
        self._trouble, self._dropped = "", 0
        self._said, self._next_repeat = "", 0.0
        if has_tls:
            self._client.tls_set_context(_tls(settings.ca_file))
        if settings.username:
            self._client.username_pw_set(settings.username, os.environ.get(PASSWORD))
        self._client.will_set(self._status_topic, OFFLINE, qos=1, retain=True)
        self._client.max_queued_messages_set(MOST_WAITING)
        self._client.reconnect_delay_set(1, 2)
        self._client.on_connect, self._client.on_connect_fail = self._on_connect, self._on_loss
        self._client.on_disconnect = self._on_loss

    def __enter__(self) -> "Publisher":
        self._client.connect_async(*self._address, KEEP_ALIVE_S)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        """A broker publishes no will for a client that takes its leave."""
        if self._client.is_connected():
            goodbye = self._client.publish(self._status_topic, OFFLINE, qos=1, retain=True)
            if goodbye.rc:  # then the will says it
                return
            goodbye.wait_for_publish(GOODBYE_S)
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()

    @property
    def notice(self) -> str:
        if not self._trouble:
            return ""
        host, port = self._address
        fate = "The newest are dropped" if self._dropped else f"Up to {text.count(MOST_WAITING, 'result')} wait"
        return f"The MQTT broker at {host}, port {port}, {self._trouble}. {fate}, and the record has them all."

    def show_result(self, result: Result, shots: Sequence[Shot]) -> None:
        sent = self._client.publish(self._result_topic, json.dumps(export.message(result)), qos=1)
        self._dropped = self._dropped + 1 if sent.rc == self._queue_is_full else 0

    def show_status(self, status: Status) -> None:
        state = json.dumps({"state": "fault" if status.faults else "ready"} | status._asdict())
        if self._client.is_connected() and (state != self._said or time.monotonic() > self._next_repeat):
            self._said, self._next_repeat = state, time.monotonic() + REPEAT_S
            self._client.publish(self._status_topic, state, retain=True)

    def _on_connect(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._said = ""
        self._note(f"refuses the station ({reason}). Check mqtt.username and {PASSWORD}" if reason.is_failure else "")

    def _on_loss(self, *_: object) -> None:
        self._note(self._trouble or "cannot be reached")

    def _note(self, trouble: str) -> None:
        before, self._trouble = self._trouble, trouble
        if trouble and trouble != before:
            progress.warn(self.notice)
        elif before and not trouble:
            progress.say("The MQTT broker is back.")


def _tls(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise OffnormError(f"mqtt.ca_file: cannot use {ca_file} ({errors.reason(error)}). Name a PEM file.") from error
