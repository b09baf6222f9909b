"""The `rolebias` script. Until the command has been imported, Ctrl-C ends the process without a word."""

import signal


def main() -> None:
    inherited = signal.getsignal(signal.SIGINT)
    quiet = signal.SIG_IGN if inherited == signal.SIG_IGN else signal.SIG_DFL
    signal.signal(signal.SIGINT, quiet)
    from rolebias_flows import cli

    signal.signal(signal.SIGINT, inherited)
    try:
        cli.main(prog_name="rolebias")
    finally:
        signal.signal(signal.SIGINT, quiet)  # likewise in the libraries' exit hooks


if __name__ == "__main__":
    main()
