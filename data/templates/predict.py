"""Classify images with the model in this folder. It needs only onnxruntime, Pillow and NumPy.

python predict.py IMAGE_OR_FOLDER [IMAGE_OR_FOLDER]...
"""

import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

FOLDER = Path(__file__).parent
MODEL = json.loads((FOLDER / "model.json").read_text("utf-8"))
SESSION = onnxruntime.InferenceSession(FOLDER / "model.onnx", providers=["CPUExecutionProvider"])
TURNS = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"


def read(path: str | Path) -> Image.Image:
    """An image in RGB, turned upright and laid on white."""
    with Image.open(path) as image:
        has_deep_colour = any(re.search(r";16[BLN]|65535", str(tile[3])) for tile in image.tile)
        image.load()
        if has_deep_colour or image.mode.startswith(("I", "F")):
            raise ValueError("it has more than 8 bits a channel, so convert it first")
        turn = dict(enumerate(TURNS.split(), 2)).get(image.getexif().get(0x0112))
        upright = image.transpose(Image.Transpose[turn]) if turn else image
        white = Image.new("RGBA", upright.size, "white")
        return Image.alpha_composite(white, upright.convert("RGBA")).convert("RGB")


def square(image: Image.Image, steps: dict) -> Image.Image:
    size, method = steps["size"], Image.Resampling[steps["interpolation"].upper()]
    if steps["resize"] == "squash":
        return image.resize((size, size), method)
    if steps["resize"] == "cover":
        return ImageOps.fit(image, (size, size), method)
    width, height = (max(1, round(side * (size / max(image.size)))) for side in image.size)
    ground = Image.new("RGB", (size, size), tuple(steps["border"]))
    ground.paste(image.resize((width, height), method), ((size - width) // 2, (size - height) // 2))
    return ground


def preprocess(path: str | Path) -> np.ndarray:
    """The model's input for one image, of shape (3, crop, crop)."""
    steps = MODEL["preprocessing"]
    start = (steps["size"] - steps["crop"]) // 2
    centre = slice(start, start + steps["crop"])
    pixels = np.asarray(square(read(path), steps))[centre, centre] / 255
    return ((pixels - steps["mean"]) / steps["std"]).transpose(2, 0, 1).astype(np.float32)


def probabilities(*paths: str | Path) -> np.ndarray:
    """A row for each image, with a probability for each of MODEL["classes"]."""
    return SESSION.run(None, {"images": np.stack([preprocess(path) for path in paths])})[0]


def images_in(given: str) -> list[str]:
    """A file, or the images anywhere in a folder."""
    if not Path(given).is_dir():
        return [given]
    readable = {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    files = [file for file in sorted(Path(given).rglob("[!.]*")) if file.is_file()]
    images = [str(file) for file in files if file.suffix.lower() in readable]
    if len(images) < len(files):
        print(f"Passed over {len(files) - len(images)} other files in {given}.", file=sys.stderr)
    return images or sys.exit(f"{given} holds no images.")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.stdout.reconfigure(encoding="utf-8", newline="")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["path", "prediction", "confidence"])
    for path in [path for given in sys.argv[1:] for path in images_in(given)]:
        try:
            (row,) = probabilities(path)
        except (OSError, ValueError) as error:
            sys.exit(f"Cannot classify {path}: {error}")
        writer.writerow([path, MODEL["classes"][row.argmax()], round(float(row.max()), 4)])
