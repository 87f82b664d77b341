"""The gateway of the commands that run a finished program."""

from stackelberg_core.models.cache import ReplyCache
from stackelberg_core.models.gateway import Gateway
from stackelberg_core.program.candidate import SystemCandidate
from stackelberg_core.store.home import Home


def gateway_for(program: SystemCandidate, *, cache: bool) -> Gateway:
    if not cache:
        return Gateway(program.language_models())
    home = Home.at()
    home.create()
    return Gateway(program.language_models(), ReplyCache(home.cache))
