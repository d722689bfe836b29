"""The entry point of `dial_node`."""

from ugvseg.ros.entry import run_module


def main() -> None:
    run_module("dial_node.node")


if __name__ == "__main__":
    main()
