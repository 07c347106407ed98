"""python -m benchmarks.peers.packing SOURCE DEST"""

import io
import random
import sys
from pathlib import Path

from PIL import Image
from webdataset import ShardWriter

if __name__ == "__main__":
    source, dest = map(Path, sys.argv[1:])
    labels = {folder: label for label, folder in enumerate(sorted(source.iterdir()))}
    random.shuffle(files := [*source.glob("*/*")])
    dest.mkdir()
    with ShardWriter(f"{dest}/%05d.tar", maxsize=128e6, verbose=0) as writer:
        for number, file in enumerate(files):
            Image.open(io.BytesIO(encoded := file.read_bytes())).load()
            writer.write({"__key__": f"{number:08}", "jpg": encoded, "cls": labels[file.parent]})
