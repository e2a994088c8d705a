"""Saves the body of each message of a subscription as a file that is named after the message's id."""

import argparse
import os
import pathlib
import signal
import sys
import threading

import spoolgc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("subscription")
parser.add_argument("folder", type=pathlib.Path)
parser.add_argument("--lease", type=float, default=30, help="in seconds (default: 30)")
args = parser.parse_args()

client = spoolgc.from_environment()
stop = threading.Event()


def save(delivery, lost):
    """A message can come twice, and then it replaces its own file. Put your work here."""
    partial = args.folder / f"{delivery['id']}.{delivery['attempt']}.partial"
    with partial.open("wb") as file:
        for chunk in client.read(delivery):
            if lost.is_set():
                raise TimeoutError("The lease was lost.")
            file.write(chunk)
        # Once this function returns the message may be deleted, so the file must be on the disk by then.
        file.flush()
        os.fsync(file.fileno())
    partial.replace(args.folder / delivery["id"])
    folder = os.open(args.folder, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
    print(f"Saved {delivery['id']} on attempt {delivery['attempt']}.", flush=True)


# The message in hand, or the wait for one, is finished first.
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: stop.set())

args.folder.mkdir(parents=True, exist_ok=True)
try:
    client.consume(args.subscription, save, args.lease, stop)
except spoolgc.SpoolgcError as error:
    sys.exit(str(error))
