#!/bin/sh
# kbake: no service starts while the image is baked.
exit 101
