"""Publishes each file as a message, and prints the messages' ids."""

import argparse
import mimetypes
import pathlib
import sys

import spoolgc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("topic")
parser.add_argument("files", nargs="+", type=pathlib.Path)
args = parser.parse_args()

client = spoolgc.from_environment()
for path in args.files:
    try:
        with path.open("rb") as body:
            content_type, _ = mimetypes.guess_type(path.name)
            result = client.publish(args.topic, body, content_type, properties={"filename": path.name})
    except spoolgc.FAILURES as error:
        sys.exit(f"{path}: {error}")
    print(result["id"], flush=True)
