"""The files of labelling tools, read as labels, kinds and masks: COCO, YOLO, Pascal VOC, labelme and CVAT's masks.

No library reads all of these here. Datumaro needs newer numpy, pandas and pyarrow than TFX 1.16 allows. supervision
brings FFmpeg, globox reads only boxes, and neither reads buckets. So the files are parsed here, and pycocotools draws.
"""
