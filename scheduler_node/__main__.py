"""The entry point of `scheduler_node`."""

from ugvseg.ros.entry import run_module


def main() -> None:
    run_module("scheduler_node.node")


if __name__ == "__main__":
    main()
