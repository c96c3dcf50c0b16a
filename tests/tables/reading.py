"""Reading a source back, and running a command in this process."""

from bigpca.blocks.workspace import Workspace
from bigpca.cli import commands


def dense(block):
    array = block.to_array()
    return array.toarray() if hasattr(array, "toarray") else array


def values(source):
    return dense(source.read(source.whole, Workspace()))


def command(*args):
    commands.main([*map(str, args), "--memory", "8GB"], standalone_mode=False)
