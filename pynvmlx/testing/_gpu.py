"""One simulated GPU, as a test scripts it."""

import math
import numbers
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pynvmlx import nvml
from pynvmlx._base import checks
from pynvmlx.testing import _script
from pynvmlx.testing._driver import Driver
from pynvmlx.testing._script import Script

_GET = "nvmlDeviceGet"

# For each metric: the C function with its inputs, the output field, and NVML's units per our unit.
_METRICS = {
    "utilization_gpu": ("UtilizationRates", ".gpu", 1),
    "utilization_memory": ("UtilizationRates", ".memory", 1),
    "power_draw": ("PowerUsage", "", 1000),
    "energy": ("TotalEnergyConsumption", "", 1000),
    "temperature_gpu": ("Temperature", "", 1),
    "clocks_sm": (f"ClockInfo.{nvml.CLOCK_SM}", "", 1),
    "clocks_mem": (f"ClockInfo.{nvml.CLOCK_MEM}", "", 1),
    "pstate": ("PerformanceState", "", 1),
    "clocks_event_reasons_active": ("CurrentClocksEventReasons", "", 1),
    "pcie_tx": (f"PcieThroughput.{nvml.PCIE_UTIL_TX_BYTES}", "", 1 / 1024),
    "pcie_rx": (f"PcieThroughput.{nvml.PCIE_UTIL_RX_BYTES}", "", 1 / 1024),
    "power_limit": ("EnforcedPowerLimit", "", 1000),
    "fan_speed": ("FanSpeed", "", 1),
    "utilization_encoder": ("EncoderUtilization", ".0", 1),
    "utilization_decoder": ("DecoderUtilization", ".0", 1),
    "ecc_errors_corrected": (f"TotalEccErrors.{nvml.MEMORY_ERROR_TYPE_CORRECTED}.0", "", 1),
    "ecc_errors_uncorrected": (f"TotalEccErrors.{nvml.MEMORY_ERROR_TYPE_UNCORRECTED}.0", "", 1),
}
_FIELDS = {
    "power_draw": (nvml.FI_DEV_POWER_AVERAGE, 1000),
    "power_draw_instant": (nvml.FI_DEV_POWER_INSTANT, 1000),
    "temperature_memory": (nvml.FI_DEV_MEMORY_TEMP, 1),
}
_OLD_NAMES = {
    "PerformanceState": "PowerState",
    "CurrentClocksEventReasons": "CurrentClocksThrottleReasons",
}
_SETTINGS = [*(_METRICS | _FIELDS), "memory_used", "memory_total", "name", "processes"]


def _amounts(name: str, value: Any) -> list[float]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    amounts = [checks.real(name, one) for one in (value if is_many else [value])]
    if not amounts or not all(0 <= amount < math.inf for amount in amounts):
        raise ValueError(f"{name} must be a number from 0 up, or several, not {value!r}")
    bits = 63 if name.startswith(("memory", "energy", "clocks_event", "pcie")) else 32
    if max(amounts) * (1000 if name.startswith(("power", "energy")) else 1) >= 2**bits:
        raise ValueError(f"{name} is too large for NVML: {value!r}")
    return amounts


def _in_turn(amounts: Iterable[float], scale: float = 1) -> str:
    return "\t".join(str(round(amount * scale)) for amount in amounts)


def _flattened(key: str, value: Any, fields: Collection[str] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(value, str):
        if set(value) & set("\0\t\n"):
            raise ValueError(f"{value!r} holds a null character, a tab or a line break")
        yield key, value
    elif isinstance(value, numbers.Real):
        yield key, int(value) if isinstance(value, numbers.Integral) else float(value)
    elif isinstance(value, Mapping):
        for field, part in value.items():
            name = field if isinstance(field, int) else checks.one_of("field", field, fields)
            yield from _flattened(f"{key}.{name}", part, fields)
    elif isinstance(value, Sequence):
        yield f"{key}.length", len(value)
        yield from _flattened(key, dict(enumerate(value)), fields)
    else:
        raise TypeError(f"An answer is a number, a string, or a dict or list of them: {value!r}")


class SimulatedGPU:
    """A GPU of `simulated_gpus`. A change reaches every process at its next call to NVML."""

    def __init__(self, driver: Driver, index: int) -> None:
        self.index = index
        self.uuid = _script.uuid(index)
        self.pci_bus_id = _script.pci_bus_id(index)
        self._driver = driver
        self._faults: set[str] = set()
        self._memory = {
            part: [float(driver.script[f"*.{_GET}MemoryInfo_v2.{part}"])]
            for part in ("total", "reserved", "used")
        }

    def __repr__(self) -> str:
        return f"<SimulatedGPU {self.index}>"

    def set(self, **values: Any) -> None:
        """Change `name`, `processes` ({pid: bytes}), or metrics in the units of `pynvmlx.sample`.

        A metric takes a number, or several that queries get in turn until the last, which stays.
        None makes its query unsupported.
        """
        changes: Script = {}
        memory = dict(self._memory)
        for name, value in values.items():
            name = checks.one_of("setting", name, _SETTINGS)
            if name.startswith("memory") and value is not None:
                memory[name.removeprefix("memory_")] = _amounts(name, value)
                changes[f"{_GET}MemoryInfo.status"] = 0
            else:
                changes |= {_GET + key: part for key, part in self._lines(name, value)}
        if memory != self._memory:
            changes |= {_GET + key: part for key, part in self._memory_lines(**memory)}
        self._write(changes)
        self._memory = memory

    def answer(self, function: str, value: Any, *, inputs: Sequence[int] = ()) -> None:
        """Give a C function its answer: a number, a string, a struct as a dict of the header's
        fields, or a list of outputs or items. With `inputs`, only for calls with those numbers.
        """
        key = ".".join([self._checked(function), *map(str, map(operator.index, inputs))])
        fields = self._driver.fields(function)
        lines = dict(_flattened(key, value, fields))
        if key in lines and fields and "Get" in function:
            raise TypeError(f"{function} fills a struct; give a dict of: {', '.join(fields)}")
        if f"{key}.status" in lines:  # This is a field of the struct, not the return code.
            lines[f"{key}.status_field"] = lines.pop(f"{key}.status")
        self._write({key: None, f"{key}.status": 0, **lines})

    def fail(
        self,
        function: str | None = None,
        status: int = nvml.ERROR_GPU_IS_LOST,
        *,
        times: int | None = None,
    ) -> None:
        """Make a C function, or all of this GPU's, return a status: always, or so many times."""
        if operator.index(status) <= 0:
            raise ValueError(f"status must be one of nvml.ERROR_*, not {status!r}")
        if times is not None and operator.index(times) < 1:
            raise ValueError(f"times must be 1 or more, not {times!r}")
        key = "status" if function is None else f"{self._checked(function)}.fault"
        self._fault(key, _in_turn([status] if times is None else [status] * times + [0]))

    def delay(self, function: str, seconds: float) -> None:
        """Make each call of a C function take this long."""
        nanoseconds = checks.nanoseconds("seconds", seconds, allow_zero=True)
        self._fault(f"{self._checked(function)}.delay_us", nanoseconds // 1000)

    def recover(self) -> None:
        """Undo every `fail` and `delay`."""
        self._write(dict.fromkeys(self._faults))
        self._faults.clear()

    def calls(self, function: str) -> int:
        """How often this process has called a C function for this GPU."""
        return self._driver.number(f"calls.{self.index}.{self._checked(function)}")

    def _checked(self, function: str) -> str:
        if self._driver.checked(function).startswith("nvmlSystem") and self.index:
            raise ValueError(f"{function} concerns no one GPU; script it on GPU 0")
        return function

    def _write(self, changes: Script) -> None:
        self._driver.append({f"{self.index}.{key}": value for key, value in changes.items()})

    def _fault(self, key: str, value: object) -> None:
        self._write({key: value})
        self._faults.add(key)

    def _lines(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if name == "name":
            if not isinstance(value, str):
                raise TypeError(f"name must be a string, not {value!r}")
            yield from _flattened("Name", value)
        elif name == "processes":
            if not isinstance(value, Mapping):
                raise TypeError(f"processes must be a dict of pids and bytes, not {value!r}")
            whole = operator.index
            records = [{"pid": whole(pid), "usedGpuMemory": whole(n)} for pid, n in value.items()]
            yield from _flattened("ComputeRunningProcesses", records, ("pid", "usedGpuMemory"))
        elif name.startswith("memory"):
            yield "MemoryInfo.status", nvml.ERROR_NOT_SUPPORTED
        else:
            yield from self._metric_lines(name, None if value is None else _amounts(name, value))

    @staticmethod
    def _metric_lines(name: str, amounts: list[float] | None) -> Iterator[tuple[str, Any]]:
        if name in _FIELDS:
            field, factor = _FIELDS[name]
            yield f"FieldValues.{field}", _in_turn(amounts or [], factor)
        if name in _METRICS:
            function, output, scale = _METRICS[name]
            for alias in {function, _OLD_NAMES.get(function, function)}:
                yield f"{alias}.status", 0 if amounts else nvml.ERROR_NOT_SUPPORTED
                if amounts:
                    yield alias + output, _in_turn(amounts, scale)

    @staticmethod
    def _memory_lines(
        total: list[float], reserved: list[float], used: list[float]
    ) -> Iterator[tuple[str, str]]:
        if len(total) > 1:
            raise ValueError("memory_total must be one number")
        free = [total[0] - reserved[0] - one for one in used]
        if min(free) < 0:
            raise ValueError(
                f"memory_used ({max(used):.0f}) and the driver's {reserved[0]:.0f} bytes do not "
                f"fit in memory_total ({total[0]:.0f})"
            )
        # The first version counts the driver's own memory as used.
        for version, extra in ("", reserved[0]), ("_v2", 0):
            yield f"MemoryInfo{version}.total", _in_turn(total)
            yield f"MemoryInfo{version}.free", _in_turn(free)
            yield f"MemoryInfo{version}.used", _in_turn(one + extra for one in used)
