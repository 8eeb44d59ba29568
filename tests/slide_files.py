"""Slides in the formats of scanners and converters, made from arrays."""

import tifffile
from PIL import Image

NANOMETRES = 500  # for each pixel


def write_leica(path, pixels, corner, canvas):
    """An SCN file whose scanned area lies at `corner` (x, y) on a `canvas` (width, height)."""
    levels = [pixels, pixels[::4, ::4]]
    sizes = "".join(
        f'<dimension sizeX="{level.shape[1]}" sizeY="{level.shape[0]}" r="{at}" ifd="{at}"/>'
        for at, level in enumerate(levels)
    )
    height, width = pixels.shape[:2]
    description = f"""<?xml version="1.0"?>
        <scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
        <collection sizeX="{canvas[0] * NANOMETRES}" sizeY="{canvas[1] * NANOMETRES}"><image>
        <pixels sizeX="{width}" sizeY="{height}">{sizes}</pixels>
        <view sizeX="{width * NANOMETRES}" sizeY="{height * NANOMETRES}"
              offsetX="{corner[0] * NANOMETRES}" offsetY="{corner[1] * NANOMETRES}"/>
        <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
        <illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings>
        </scanSettings></image></collection></scn>"""
    scale = {"resolution": (1e7 / NANOMETRES,) * 2, "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path) as tiff:
        for level in levels:
            tiff.write(level, tile=(128, 128), description=description, metadata=None, **scale)


def write_hamamatsu(path, pixels):
    """A VMS file, and the two JPEG files that it names."""
    picture = Image.fromarray(pixels)
    picture.save(path.with_name("scan (0,0).jpg"), quality=95, subsampling=0, restart_marker_blocks=8)
    picture.reduce(8).save(path.with_name("scan_map.jpg"), subsampling=0, restart_marker_blocks=1)
    keys = "NoLayers=1\nNoJpegColumns=1\nNoJpegRows=1\nImageFile=scan (0,0).jpg\nMapFile=scan_map.jpg\n"
    path.write_text(f"[Virtual Microscope Specimen]\n{keys}")


def write_planes(path, pixels, names=("Red", "Green", "Blue"), **options):
    """An OME-TIFF with a page for each channel, and one smaller level."""
    planes = pixels.transpose(2, 0, 1)
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Channel": {"Name": list(names)}}
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(planes, photometric="minisblack", subifds=1, metadata=metadata, **options)
        tiff.write(planes[:, ::4, ::4], photometric="minisblack", subfiletype=1, **options)
