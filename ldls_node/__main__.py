"""The entry point of `ldls_node`."""

from ugvseg.ros.entry import run_module


def main() -> None:
    run_module("ldls_node.node")


if __name__ == "__main__":
    main()
