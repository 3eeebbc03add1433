"""dqn.py's loss on a second core, so that the agent plays and learns at the same time."""

import contextlib
import multiprocessing
from collections.abc import Callable
from typing import Any

from applied.processes import Team, copy_all
from nn import Array


class SecondCore:
    """Stands in for loss(net, target_net, *arrays), which another process works out meanwhile.

    So each call gives the result and the gradient of the call before. The two processes wait for
    each other once a call, so a seed still fixes the run.
    """

    def __init__(self, loss: Callable[..., Any]) -> None:
        self.loss = loss
        self.team: Team | None = None

    def __call__(self, net: Any, target_net: Any, *arrays: Array) -> Any:
        if multiprocessing.current_process().daemon:  # a Pool's process may not start another
            return self.loss(net, target_net, *arrays)
        inputs = [net.params, target_net.params, *arrays]
        if self.team is None:
            result = self.loss(net, target_net, *arrays)  # so that a slip in it shows here
            self.team = Team(self.job(net, target_net), [net.grads, *inputs], size=1)
            (self.pipe,) = self.team.processes
        else:
            result = self.team.receive(self.pipe)
            net.grads[:] = self.team.arrays[0]
            copy_all(inputs, self.team.arrays[1:])
        with contextlib.suppress(OSError):  # if the process is gone, `receive` will say why
            self.pipe.send_bytes(b"go")
        return result

    def job(self, net: Any, target_net: Any) -> Callable[..., None]:
        loss = self.loss

        def work(rank: int, shared: list[Array], pipe: Any) -> None:
            grads, params, target_params, *arrays = shared
            net.keep_weights_in(params, grads)
            target_net.keep_weights_in(target_params, target_net.grads)
            while pipe.recv_bytes():
                pipe.send(loss(net, target_net, *arrays))

        return work

    def close(self) -> None:
        if self.team:
            self.team.close()
