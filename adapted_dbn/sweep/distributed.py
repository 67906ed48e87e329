"""Communication between the processes of `jax.distributed`. A single host exchanges nothing.

The coordinator, host 0, reads the store and decides what runs, so that hosts never disagree.
Messages go through its key-value service, which unlike a collective waits for a host with hours of
work. They do not start JAX's back end, whose start waits only two minutes for the other hosts.
"""

import dataclasses
import itertools
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import jax

from adapted_dbn.errors import InputError

_TIMEOUT_MS = 7 * 24 * 3600 * 1000  # The coordinator's heartbeats detect a failed host.
_round_counter = itertools.count()


def _get_global_state() -> Any:
    from jax._src import distributed  # It is private, so a single host avoids importing it.

    return distributed.global_state


def run_interruptibly[Returned](blocking: Callable[[], Returned]) -> Returned:
    """Call `blocking` in a thread, as Python handles no signal while it waits inside JAX."""
    future: Future[Returned] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(blocking())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    while not future.done():
        wait([future], timeout=0.2)  # A signal delivered to another thread does not wake it.
    return future.result()


@dataclasses.dataclass(frozen=True)
class HostGroup:
    """The processes that share a grid, and this one's index among them."""

    count: int
    index: int

    def gather_values(self, value: Any) -> list[Any]:
        """Return every host's JSON `value`, in the order of their indices."""
        if self.count == 1:
            return [value]
        client = _get_global_state().client
        prefix = f"adapted_dbn/{next(_round_counter)}"
        client.key_value_set(f"{prefix}/{self.index}", json.dumps(value))
        keys = [f"{prefix}/{index}" for index in range(self.count)]
        return run_interruptibly(
            lambda: [json.loads(client.blocking_key_value_get(key, _TIMEOUT_MS)) for key in keys]
        )

    def run_synchronized[Result](self, action: Callable[..., Result], *arguments: Any) -> Result:
        """Return this host's result once all have theirs. If one fails, all of them raise."""
        if self.count == 1:
            return action(*arguments)
        failure = None
        try:
            result = action(*arguments)
        except (InputError, OSError) as error:
            failure = f"host {self.index}: {error}"
        if failures := list(filter(None, self.gather_values(failure))):
            raise InputError(failures[0])
        return result

    def run_on_coordinator(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Run `action` on host 0, and return its JSON result on every host."""
        result = self.run_synchronized(lambda: action(*arguments) if self.index == 0 else None)
        return self.gather_values(result)[0]


SINGLE_HOST = HostGroup(count=1, index=0)


def get_host_group() -> HostGroup:
    """Return the coordinator's host numbering, as `jax.process_index` may differ on TPU pods."""
    if not jax.distributed.is_initialized():
        return SINGLE_HOST
    state = _get_global_state()
    return HostGroup(state.num_processes, state.process_id)
