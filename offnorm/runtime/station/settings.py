"""What a station's file may say. Times are in seconds, and paths count from the file's folder."""

import datetime
import os
import re
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from ...base import files
from ..model.options import AUTO, DEVICES, Options

LOOPBACK = "127.0.0.1"
LIVE = re.compile(r"(usb|basler|genicam):.*|rtsps?://.+|/dev/(video|v4l/).+", re.IGNORECASE)
MOST_CAMERAS = 16


def _number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if percent := re.fullmatch(r"(\d+(?:\.\d+)?) ?%", value):
        return float(f"{percent[1]}e-2")
    return re.sub(r"^0,(?=\d)", "0.", value)  # 0,05 can mean one thing only; 1,000 cannot


def _path(value: str, info: ValidationInfo) -> str:
    if "://" in value:
        raise ValueError("it should be a path on this machine, or on a mounted share")
    folder = (info.context or {}).get("folder", ".")
    return files.absolute(os.path.join(folder, os.path.expanduser(value)))


def _source(value: str, info: ValidationInfo) -> str:
    if LIVE.fullmatch(value):
        return value
    if "://" in value:
        raise ValueError("a stream's address should begin with rtsp://")
    return _path(value, info)


def _time_of_day(value: Any) -> datetime.time:
    clock = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", str(value))
    if not clock:
        raise ValueError("it should be a time of day, such as 06:00 or 22:30")
    return datetime.time(int(clock[1]), int(clock[2]))


def _device(value: str) -> str:
    if value.lower() not in (AUTO, *DEVICES):
        raise ValueError(f"it should be one of {AUTO}, {', '.join(DEVICES)}")
    return value.lower()


def _topic(value: str) -> str:
    if re.search(r"[#+\0]|^\$", value):
        raise ValueError("a topic that is published has no # or +, and does not begin with $")
    return value.rstrip("/")


Text = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00-\x1f]*$")]
Path = Annotated[Text, AfterValidator(_path)]
Number = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0, le=1e9)]
Rate = Annotated[Number, Field(gt=0, lt=1)]
Seconds = Annotated[Number, Field(gt=0, le=3600)]
Side = Annotated[int, Field(ge=1, le=65535)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Section(pydantic.BaseModel):
    """It refuses unknown keys, and takes known ones in any case."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_plain_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return {} if values == "" else values
        plain = {re.sub(r"[-\s]+", "_", key.lower()): value for key, value in values.items()}
        if len(plain) < len(values):
            raise ValueError("one of its keys is set twice, in two spellings")
        return plain


class CameraSettings(Section):
    source: Annotated[Text, AfterValidator(_source)]
    model: Path
    accept: Text | None = None  # the id of a model that is of this product, whatever it seems
    repeat: bool = False
    delay: Annotated[Number, Field(ge=0, le=60)] | None = None
    in_view: Annotated[Seconds, Field(ge=0.1)] | None = None
    size: tuple[Side, Side] | None = None  # the width and the height
    driver: Path | None = None
    features: dict[str, Text] = {}
    pixel_mm: Positive | None = None
    min_length_mm: Positive | None = None
    false_alarm_rate: Rate | None = None
    threshold: Number | None = None
    check_rate: Rate | None = None

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "CameraSettings":
        if self.min_length_mm and not self.pixel_mm:
            raise ValueError("min_length_mm needs pixel_mm, the size of a pixel on the part")
        if self.false_alarm_rate is not None and self.threshold is not None:
            raise ValueError("give false_alarm_rate or threshold, not both")
        return self

    @property
    def options(self) -> Options:
        return Options(self.false_alarm_rate, self.threshold, check_rate=self.check_rate)


class ModbusSettings(Section):
    host: Text = LOOPBACK
    port: Port = 5020


class PageSettings(Section):
    host: Text = LOOPBACK
    port: Port = 8502


class MqttSettings(Section):
    host: Annotated[Text, Field(pattern=r"^([\w.-]+|[0-9A-Fa-f:]*:[0-9A-Fa-f:]*:[0-9A-Fa-f:]*)$")] = LOOPBACK
    port: Annotated[Port, Field(ge=1)] | None = None
    topic: Annotated[Text, AfterValidator(_topic)] = "offnorm"
    username: Text | None = None
    tls: bool = False
    ca_file: Path | None = None


class Settings(Section):
    out: Path
    cameras: Annotated[dict[str, CameraSettings], Field(min_length=1, max_length=MOST_CAMERAS)]
    product: Annotated[Text, Field(min_length=0)] = ""
    modbus: ModbusSettings | None = None
    every: Seconds | None = None
    mqtt: MqttSettings | None = None
    page: PageSettings = PageSettings()
    timeout: Seconds = 5.0
    queue: Annotated[int, Field(ge=1, le=1000)] = 8
    quota: Positive = 1000.0  # in MB
    shifts: Annotated[list[Annotated[datetime.time, BeforeValidator(_time_of_day)]], Field(min_length=1)] = [
        datetime.time()
    ]
    threads: Annotated[int, Field(ge=1, le=1000)] | None = None
    device: Annotated[str, AfterValidator(_device)] = AUTO

    @pydantic.field_validator("cameras")
    @classmethod
    def _with_names_for_folders(cls, cameras: dict[str, CameraSettings]) -> dict[str, CameraSettings]:
        for name in cameras:
            if not re.fullmatch(r"\w([\w -]{0,38}\w)?", name):
                raise ValueError(f"name the camera {name[:50]!r} with up to 40 letters, digits, spaces, - and _")
        if len({name.casefold() for name in cameras}) < len(cameras):
            raise ValueError("two of their names differ only in case")
        return cameras

    @pydantic.model_validator(mode="after")
    def _with_one_trigger(self) -> "Settings":
        if (self.modbus is None) == (self.every is None):
            raise ValueError("set either modbus, so that a PLC asks for each part, or every, to inspect by the clock")
        return self
